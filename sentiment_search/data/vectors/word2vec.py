"""Trains one word2vec model, CBOW or skip-gram, by negative sampling (Mikolov et al., 2013).

Training is single-threaded and releases the GIL. Any change to its results needs a new
`corpus_trained.WORD2VEC_VERSION`.
"""

from typing import Any

import numba
import numpy as np

from sentiment_search.data.examples import Examples
from sentiment_search.data.vectors.row_operations import BLOCK_SIZE, add_scaled_row, dot_rows

_FINAL_LEARNING_RATE = 1e-4
_CACHE_LINE_BYTES = 64
# A lookup table is faster than exp, whose last bit also depends on the system's math library.
_MAX_LOGIT, _SIGMOID_RESOLUTION = 8, 128  # entries per unit of logit
_LOGITS = np.linspace(-_MAX_LOGIT, _MAX_LOGIT, 2 * _MAX_LOGIT * _SIGMOID_RESOLUTION + 1)
_SIGMOID = (1 / (1 + np.exp(-_LOGITS))).astype(np.float32)
_NOISE_ENTRIES_PER_WORD = 16
# The kernels allocate nothing, so they need no reference counting, which is slow in inner loops.
_JIT_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def train_vectors(
    texts: Examples,
    counts: np.ndarray,
    dimension: int,
    *,
    skip_gram: bool,
    window: int,
    negative_count: int,
    subsampling: float,
    learning_rate: float,
    epochs: int,
) -> np.ndarray:
    """Return the input vectors [words, dimension]; `dimension` is a multiple of `BLOCK_SIZE`.

    `counts` [words] holds each token id's frequency in `texts`, or 0 to ignore that word.
    Words whose fraction of the tokens exceeds `subsampling` are dropped at random.
    """
    if dimension % BLOCK_SIZE:
        raise ValueError(f"dimension = {dimension} is not a multiple of {BLOCK_SIZE}")
    generator = np.random.RandomState(0)  # unlike Generator, stable across NumPy releases
    inputs, outputs, scratch = (_allocate_rows(n, dimension) for n in (len(counts), len(counts), 2))
    inputs[:] = generator.uniform(-1, 1, inputs.shape) / dimension
    ratios = subsampling * counts.sum() / counts.clip(1)  # threshold / relative frequency
    keep_probabilities = (np.sqrt(ratios) + ratios) * (counts > 0)
    noise_words = _build_noise_table(counts)
    tokens = np.array(texts.tokens, np.int32)
    rates = np.linspace(learning_rate, _FINAL_LEARNING_RATE, epochs * len(texts.lengths))
    for epoch_rates in rates.astype(np.float32).reshape(epochs, -1):
        order = generator.permutation(len(texts.lengths))
        _train_epoch(
            tokens=tokens,
            starts=texts.starts[order].astype(np.int64),
            lengths=texts.lengths[order].astype(np.int64),
            learning_rates=epoch_rates,
            keep_probabilities=keep_probabilities,
            noise_words=noise_words,
            skip_gram=skip_gram,
            window=window,
            rng_state=generator.randint(2**63, size=1, dtype=np.uint64),
            inputs=inputs,
            outputs=outputs,
            scratch=scratch,
            subsampled=np.empty(texts.lengths.max(), np.int32),
            targets=np.empty(1 + negative_count, np.int32),
            logits=np.empty(1 + negative_count, np.float32),
        )
    return inputs


def _allocate_rows(row_count: int, dimension: int) -> np.ndarray:
    """Return float32 zeros [row_count, dimension], aligned to a cache line."""
    byte_count = 4 * row_count * dimension
    buffer = np.zeros(byte_count + _CACHE_LINE_BYTES, np.uint8)
    start = -buffer.ctypes.data % _CACHE_LINE_BYTES
    return buffer[start : start + byte_count].view(np.float32).reshape(row_count, dimension)


def _build_noise_table(counts: np.ndarray) -> np.ndarray:
    """Return token ids, each repeated in proportion to its count to the power 3/4."""
    cumulative = np.cumsum(np.sqrt(counts * np.sqrt(counts)))  # sqrt rounds exactly; pow does not
    size = _NOISE_ENTRIES_PER_WORD * np.count_nonzero(counts)
    quantiles = (np.arange(size) + 0.5) / size
    return np.asarray(np.searchsorted(cumulative, quantiles * cumulative[-1]), np.int32)


@numba.njit(forceinline=True, no_cpython_wrapper=True, **_JIT_OPTIONS)
def _draw_integer(rng_state: np.ndarray, limit: int) -> int:
    """Draw from [0, limit), for a `limit` of at most 2**32, with Knuth's 64-bit LCG."""
    rng_state[0] = rng_state[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return np.int64((rng_state[0] >> np.uint64(32)) * np.uint64(limit) >> np.uint64(32))  # type: ignore[return-value]


@numba.njit(nogil=True, **_JIT_OPTIONS)
def _train_epoch(
    tokens: np.ndarray,
    starts: np.ndarray,
    lengths: np.ndarray,
    learning_rates: np.ndarray,
    keep_probabilities: np.ndarray,
    noise_words: np.ndarray,
    skip_gram: bool,
    window: int,
    rng_state: np.ndarray,
    inputs: np.ndarray,
    outputs: np.ndarray,
    scratch: np.ndarray,
    subsampled: np.ndarray,
    targets: np.ndarray,
    logits: np.ndarray,
) -> None:
    """Update the `inputs` and `outputs` embeddings by SGD. The last four arguments are buffers.

    Each center word is predicted from groups of its context words: CBOW has one group of all of
    them, and skip-gram one group per word. `targets` holds the center word, then the negatives.
    """
    hidden_row, update_row = 0, 1  # rows of `scratch`
    for text_index in range(len(starts)):
        length = 0  # the token count after subsampling
        for index in range(starts[text_index], starts[text_index] + lengths[text_index]):
            subsampled[length] = tokens[index]
            length += _draw_integer(rng_state, 2**32) < keep_probabilities[tokens[index]] * 2**32
        for center in range(length):
            radius = 1 + _draw_integer(rng_state, window)
            left_size = min(radius, center)
            context_size = left_size + min(radius, length - 1 - center)
            group_size = 1 if skip_gram else max(context_size, 1)
            context_start = center - left_size
            for group_start in range(context_start, context_start + context_size, group_size):
                targets[0] = subsampled[center]
                for k in range(1, len(targets)):
                    targets[k] = noise_words[_draw_integer(rng_state, len(noise_words))]
                for column in range(scratch.shape[1]):
                    scratch[hidden_row, column] = scratch[update_row, column] = 0
                for j in range(group_start, group_start + group_size):
                    word = subsampled[j + (j >= center)]  # the context skips the center word
                    add_scaled_row(scratch, hidden_row, inputs, word, 1 / group_size)
                # Compute all logits before any update, so that their cache misses overlap.
                for k in range(len(targets)):
                    logits[k] = dot_rows(scratch, hidden_row, outputs, targets[k])
                for k in range(len(targets)):
                    if k and targets[k] == targets[0]:
                        continue
                    sigmoid_index = np.int64((logits[k] + _MAX_LOGIT) * _SIGMOID_RESOLUTION + 0.5)
                    probability = _SIGMOID[min(max(sigmoid_index, 0), len(_SIGMOID) - 1)]
                    step = (np.float32(k == 0) - probability) * learning_rates[text_index]
                    add_scaled_row(scratch, update_row, outputs, targets[k], step)
                    add_scaled_row(outputs, targets[k], scratch, hidden_row, step)
                # As in the reference implementation, the update is not divided by `group_size`.
                for j in range(group_start, group_start + group_size):
                    add_scaled_row(inputs, subsampled[j + (j >= center)], scratch, update_row, 1)
