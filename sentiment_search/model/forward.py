"""The Keras model's inference pass in NumPy: slower than any engine, but fast to import."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from sentiment_search.study.trial import Hyperparameters


def compute_logits(
    hyperparameters: Hyperparameters, weights: Sequence[np.ndarray], ids: np.ndarray
) -> np.ndarray:
    """Return the logits of one text's unpadded token `ids`. `weights` are in Keras's order."""
    cell, weight_iterator = hyperparameters.cell, iter(weights)
    outputs = next(weight_iterator)[ids]
    for _ in range(hyperparameters.depth):
        states = [_run_recurrence(cell, outputs, weight_iterator)]
        if hyperparameters.bidirectional:
            states.append(_run_recurrence(cell, outputs[::-1], weight_iterator))
        outputs = np.hstack([states[0], *(backward[::-1] for backward in states[1:])])
    match hyperparameters.pooling:
        case "last":
            features = np.hstack([direction[-1] for direction in states])
        case "max":
            features = outputs.max(axis=0)
        case "mean":
            features = outputs.mean(axis=0)
    if hyperparameters.dense_units:
        kernel, bias = islice(weight_iterator, 2)
        features = np.maximum(features @ kernel + bias, 0)
    kernel, bias = weight_iterator
    return np.asarray(features @ kernel + bias)


def _run_recurrence(cell: str, inputs: np.ndarray, weights: Iterator[np.ndarray]) -> np.ndarray:
    """Return hidden states [steps, units] for `inputs`, using the next three `weights` arrays."""
    kernel, recurrent_kernel, bias = islice(weights, 3)
    units = len(recurrent_kernel)
    input_bias, recurrent_bias = bias if cell == "gru" else (bias, 0)
    states = np.empty((len(inputs), units), np.float32)
    state = cell_state = np.zeros(units, np.float32)
    input_products = (inputs @ kernel + input_bias).reshape(len(inputs), -1, units)
    for step, input_product in enumerate(input_products):  # [gates, units]
        recurrent_product = (state @ recurrent_kernel + recurrent_bias).reshape(-1, units)
        preactivations = input_product + recurrent_product
        match cell:
            case "simple_rnn":
                state = np.tanh(preactivations[0])
            case "lstm":
                input_gate, forget_gate, _, output_gate = _sigmoid(preactivations)
                cell_state = forget_gate * cell_state + input_gate * np.tanh(preactivations[2])
                state = output_gate * np.tanh(cell_state)
            case "gru":
                update_gate, reset_gate = _sigmoid(preactivations[:2])
                candidate = np.tanh(input_product[2] + reset_gate * recurrent_product[2])
                state = candidate + update_gate * (state - candidate)
        states[step] = state
    return states


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * x))  # unlike exp, tanh cannot overflow
