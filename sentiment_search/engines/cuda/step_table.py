"""The tables in device memory that hold the kernels' inputs for a sequence of steps.

A row of `step_table` has a header, then each text's offset in the batch's tokens, then each text's
start in the dataset's tokens. A step's first kernel copies that row to the buffer `step_row`.
A row of `scalar_table` has the step's learning rates, weight decay and perturbation norm.
"""

from collections.abc import Sequence

import numpy as np

from sentiment_search.data.examples import Examples
from sentiment_search.engines.cuda.launch_config import MAX_TEXTS_PER_BLOCK
from sentiment_search.engines.interface import TrainingSteps, compute_bias_correction

STEP_INDEX, TEXT_COUNT, TOKEN_COUNT, DROPOUT_KEY, HEADER_SIZE = range(5)
LEARNING_RATE, EMBEDDING_RATE, WEIGHT_DECAY, PERTURBATION_NORM, SCALARS_PER_STEP = range(5)


class BatchTable:
    """`batches` of example indices, each padded to the size of the largest batch."""

    def __init__(self, batches: Sequence[np.ndarray]) -> None:
        sizes = np.fromiter(map(len, batches), int)
        self.rows = np.concatenate(batches)  # [texts]
        self.mask = np.arange(sizes.max()) < sizes[:, None]  # [steps, batch_size]: false if padding

    def gather_rows(self, values: np.ndarray) -> np.ndarray:
        """Return `values` [all texts, ...] as [steps, batch_size, ...], with zeros for padding."""
        indices = np.full(self.mask.shape, len(values))
        indices[self.mask] = self.rows
        return np.concatenate([values, np.zeros_like(values[:1])]).take(indices, axis=0)


def get_starts_column(batch_size: int) -> int:
    """Return the column of text 0's start. The offsets before it are padded for the RNN blocks."""
    return HEADER_SIZE + batch_size + MAX_TEXTS_PER_BLOCK


def build_step_table(
    examples: Examples, batches: BatchTable, dropout_keys: np.ndarray
) -> np.ndarray:
    """Return an int64 row for each of `batches`. `dropout_keys` is [steps]."""
    step_count, batch_size = batches.mask.shape
    starts_column = get_starts_column(batch_size)
    table = np.zeros((step_count, starts_column + batch_size), np.int64)
    offsets = table[:, HEADER_SIZE:starts_column]
    offsets[:, 1 : batch_size + 1] = batches.gather_rows(examples.lengths)
    offsets[:] = offsets.cumsum(axis=1)
    table[:, starts_column:] = batches.gather_rows(examples.starts)
    table[:, STEP_INDEX], table[:, TEXT_COUNT] = np.arange(step_count), batches.mask.sum(axis=1)
    table[:, TOKEN_COUNT], table[:, DROPOUT_KEY] = offsets[:, -1], dropout_keys
    return table


def build_scalar_table(steps: TrainingSteps, prior_steps: int, weight_decay: float) -> np.ndarray:
    """Return float32 [steps, SCALARS_PER_STEP], for `steps` after `prior_steps` optimizer steps.

    Both learning rates include Adam's bias correction. The weight decay is multiplied by the
    uncorrected learning rate.
    """
    table = np.empty((len(steps.batches), SCALARS_PER_STEP))
    correction = compute_bias_correction(prior_steps + 1 + np.arange(len(table)))
    table[:, LEARNING_RATE] = steps.learning_rates * correction
    table[:, EMBEDDING_RATE] = table[:, LEARNING_RATE] * steps.embedding_rates
    table[:, WEIGHT_DECAY] = steps.learning_rates * weight_decay
    table[:, PERTURBATION_NORM] = steps.perturbation_norms
    with np.errstate(over="ignore"):  # an infinite rate is reported as divergence
        return table.astype(np.float32)
