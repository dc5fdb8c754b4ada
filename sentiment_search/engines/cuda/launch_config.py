"""The kernels' block and grid dimensions.

numba's simulator runs a Python thread for each CUDA thread, so its blocks are much smaller.
"""

from dataclasses import dataclass

from sentiment_search.environment import is_cuda_simulated

SIMULATED = is_cuda_simulated()

BLOCK_DIM_X, BLOCK_DIM_Y = (2, 2) if SIMULATED else (32, 8)
"""The block dimensions of all kernels except the matmul and RNN kernels. Both are powers of two."""
BLOCK_SIZE = BLOCK_DIM_X * BLOCK_DIM_Y
BLOCKS_PER_TEXT = 1 if SIMULATED else 8
MAX_BLOCKS = 2 if SIMULATED else 256
"""The maximum block count of a kernel with a grid-stride loop."""
TILE_SIZE, TILE_K = (8, 4) if SIMULATED else (64, 16)
"""A matmul block multiplies [TILE_SIZE, TILE_K] by [TILE_K, TILE_SIZE] in each iteration."""
MAX_PARTIAL_SUMS = 2 if SIMULATED else 32
"""The largest split-K factor: the number of partial sums of a weight gradient."""


@dataclass(frozen=True)
class RnnBlockConfig:
    """An RNN block has `max_units` threads for each of `slice_count` slices of the hidden state."""

    max_units: int
    slice_count: int
    persistent: bool
    """Whether the recurrent weights stay in registers. Otherwise each time step reloads them."""

    @property
    def texts_per_block(self) -> int:
        """1 if `persistent`. Otherwise `slice_count`, to amortize the reloads of the weights."""
        return 1 if self.persistent else self.slice_count


MAX_UNITS = 256
_SIMULATED_CONFIGS = [(4, 2, True), (6, 3, False)] if SIMULATED else []
RNN_BLOCK_CONFIGS = {
    cell: [RnnBlockConfig(*row) for row in (*_SIMULATED_CONFIGS, *rows, (MAX_UNITS, 3, False))]
    for cell, rows in {
        "simple_rnn": [(32, 1, True), (64, 2, True), (128, 4, True)],
        "lstm": [(32, 2, True), (64, 4, True), (128, 4, False)],
        "gru": [(32, 2, True), (64, 4, True), (128, 4, False)],
    }.items()
}
MAX_TEXTS_PER_BLOCK = max(
    config.texts_per_block for configs in RNN_BLOCK_CONFIGS.values() for config in configs
)


def select_block_config(cell: str, units: int) -> RnnBlockConfig:
    """Return the smallest block config of `cell` whose `max_units` is at least `units`."""
    return next(config for config in RNN_BLOCK_CONFIGS[cell] if units <= config.max_units)


def count_blocks(item_count: int, items_per_block: int) -> int:
    """Return `item_count` / `items_per_block`, rounded up."""
    return -(-item_count // items_per_block)
