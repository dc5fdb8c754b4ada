"""The dense head's kernels other than matmuls: ReLU, dropout and the loss."""

import math

import numpy as np

from sentiment_search.engines.cuda.embedding import draw_integer
from sentiment_search.engines.cuda.intrinsics import (
    ONE,
    ZERO,
    FloatPointer,
    Int64Pointer,
    cuda,
    exp,
    get_thread_id,
    kernel,
)
from sentiment_search.engines.cuda.launch_config import BLOCK_SIZE
from sentiment_search.engines.cuda.step_table import DROPOUT_KEY, STEP_INDEX, TEXT_COUNT
from sentiment_search.engines.dropout_rng import BROADCAST_INDEX


@kernel
def apply_relu_dropout(
    step_row: Int64Pointer,
    feature_dim: int,
    dropout_threshold: int,
    scale: float,
    has_relu: int,
    preactivations: FloatPointer,
    inputs: FloatPointer,
    outputs: FloatPointer,
) -> None:
    """Mask `inputs` [texts, feature_dim] by dropout and, if `has_relu`, by `preactivations` > 0.

    `inputs` are activations in the forward pass, and their gradients in the backward pass.
    """
    text = cuda.blockIdx.x
    for j in range(get_thread_id(), feature_dim if text < step_row[TEXT_COUNT] else 0, BLOCK_SIZE):
        index = text * feature_dim + j
        draw = draw_integer(step_row[DROPOUT_KEY], text, BROADCAST_INDEX, j)
        is_masked = draw < dropout_threshold or (has_relu and preactivations[index] <= ZERO)
        outputs[index] = ZERO if is_masked else inputs[index] * scale


@kernel
def compute_cross_entropy(
    step_row: Int64Pointer,
    batch_size: int,
    logit_count: int,
    reduce_mean: int,
    logits: FloatPointer,
    targets: FloatPointer,
    losses: FloatPointer,
    d_logits: FloatPointer,
) -> None:
    """Write `losses` [steps, batch_size] and `d_logits`, with one thread for each text.

    `targets` is [steps, batch_size, classes]. If `logit_count` is 1, the logit belongs to class 1,
    and the logit of class 0 is implicitly zero.
    """
    text, binary = cuda.blockIdx.x * BLOCK_SIZE + get_thread_id(), 1 if logit_count == 1 else 0
    if text >= step_row[TEXT_COUNT]:
        return
    logit_start, loss_index = text * logit_count, step_row[STEP_INDEX] * batch_size + text
    target_start = loss_index * (logit_count + binary) + binary
    max_logit = ZERO if binary else logits[logit_start]
    for c in range(logit_count):
        max_logit = max(max_logit, logits[logit_start + c])
    exp_sum = exp(-max_logit) if binary else ZERO
    target_sum = targets[target_start - 1] if binary else ZERO
    loss = target_sum * max_logit
    for c in range(logit_count):
        exp_sum += exp(logits[logit_start + c] - max_logit)
        target_sum += targets[target_start + c]
        loss += targets[target_start + c] * (max_logit - logits[logit_start + c])
    losses[loss_index] = loss + target_sum * math.log(exp_sum)
    scale = ONE / np.float32(step_row[TEXT_COUNT]) if reduce_mean else ONE
    for c in range(logit_count):
        probability = exp(logits[logit_start + c] - max_logit) / exp_sum
        d_logits[logit_start + c] = (target_sum * probability - targets[target_start + c]) * scale


@kernel
def store_logits(
    step_row: Int64Pointer,
    batch_size: int,
    logit_count: int,
    logits: FloatPointer,
    all_logits: FloatPointer,
) -> None:
    """Copy the batch's `logits` into `all_logits` [steps, batch_size, logit_count]."""
    for i in range(get_thread_id(), step_row[TEXT_COUNT] * logit_count, BLOCK_SIZE):
        all_logits[step_row[STEP_INDEX] * batch_size * logit_count + i] = logits[i]
