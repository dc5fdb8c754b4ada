"""Diagnostics of a trained model: gradient decay, accuracy across a gap, and inference latency."""

import time
from collections.abc import Sequence

import numpy as np

from sentiment_search.analysis.evidence import GAP_LENGTHS
from sentiment_search.data.examples import UNKNOWN_ID, Examples
from sentiment_search.engines.cpu.encoder import Encoder, LayerInputs
from sentiment_search.engines.cpu.engine import CpuEngine
from sentiment_search.engines.cpu.packing import pack_sequences
from sentiment_search.engines.cpu.weights import FlatWeights
from sentiment_search.engines.cpu.workspace import Workspace, pad_width
from sentiment_search.engines.interface import HostCallbacks
from sentiment_search.model.classifier import compute_probabilities
from sentiment_search.study.trial import Hyperparameters

_GRADIENT_TEXT_COUNT, _MAX_DISTANCE = 16, 200
_EXCERPT_COUNT, _EXCERPT_LENGTH = 400, 50
_COMMON_WORD_COUNT = 200
_LATENCY_REPEAT_COUNT = 5


def measure_gradient_decay(
    hyperparameters: Hyperparameters, weights: Sequence[np.ndarray], examples: Examples
) -> np.ndarray:
    """Return the gradient norm [distance from the last token], relative to distance 0.

    The gradient is that of the first layer's final forward state with respect to each token's
    embedding, as a median over long `examples`. Pooling and the backward direction are left out,
    because their gradients bypass the recurrence.
    """
    cell, units = hyperparameters.cell, hyperparameters.widths[0]
    embedding_dim = hyperparameters.embedding_dim
    first_layer = Hyperparameters(
        cell=cell, bidirectional=False, units=units, embedding_dim=embedding_dim, pooling="last"
    )
    embedding, kernel, recurrent_kernel, bias, *_ = weights
    unused_head = [np.zeros((units, 1)), np.zeros(1)]
    flat_weights = FlatWeights(first_layer, logit_count=1)
    flat_weights.write_arrays([kernel, recurrent_kernel, bias, *unused_head], flat_weights.flat)
    encoder, workspace = Encoder(first_layer, flat_weights), Workspace(len(embedding))
    encoder.repack_panels()

    length = min(_MAX_DISTANCE, int(np.sort(examples.lengths)[-_GRADIENT_TEXT_COUNT:][0]))
    rows = np.flatnonzero(examples.lengths >= length)[:_GRADIENT_TEXT_COUNT]
    token_ids = examples.build_padded_batch(rows)[:, :length]
    packed = pack_sequences(
        token_ids, np.full(len(rows), length, np.int32), workspace.word_index_table
    )
    inputs = workspace.get_zeroed_matrix("vectors", token_ids.size, pad_width(embedding_dim))
    inputs[:, :embedding_dim] = embedding[token_ids.T.ravel()]
    trace = encoder.forward(packed, LayerInputs(rows=inputs), workspace)
    # Backpropagating random signs estimates the norm of the state's Jacobian.
    state_gradient = np.zeros_like(trace.pooled)
    state_gradient[:, :units] = np.random.default_rng(0).choice([-1, 1], (len(rows), units))
    gradients = encoder.backward(trace, state_gradient, None).astype(np.float64)
    with np.errstate(all="ignore"):  # the gradient may have vanished or exploded
        norms = np.linalg.norm(gradients, axis=1).reshape(length, len(rows))[::-1]
        return np.asarray(np.median(norms / np.maximum(norms[0], 1e-30), axis=1))


def measure_gap_accuracy(
    hyperparameters: Hyperparameters, weights: Sequence[np.ndarray], examples: Examples
) -> np.ndarray:
    """Return the accuracy [2, `GAP_LENGTHS`] on the last tokens of `examples`, plus neutral tokens.

    In row 0 the neutral tokens follow the excerpt, so the final state must retain the excerpt. In
    row 1, the control, they precede the excerpt. Neutral tokens also bias all texts towards one
    class, which is not forgetting, so each logit's mean is reset to its value without a gap.
    """
    engine = CpuEngine(hyperparameters, weights, HostCallbacks())
    rows = np.arange(len(examples.labels))[:: max(1, len(examples.labels) // _EXCERPT_COUNT)]
    sequences = (examples.build_padded_batch(row[None]) for row in rows)
    excerpts = [ids[ids > 0][-_EXCERPT_LENGTH:] for ids in sequences]
    neutral_words = _find_neutral_words(examples)
    gaps = np.random.default_rng(0).choice(neutral_words, (len(rows), max(GAP_LENGTHS)))

    def compute_logits(gap_length: int, gap_first: bool) -> np.ndarray:
        ids = np.zeros((len(rows), _EXCERPT_LENGTH + gap_length), np.int32)
        for row, excerpt, gap in zip(ids, excerpts, gaps[:, :gap_length], strict=True):
            segments = [gap, excerpt] if gap_first else [excerpt, gap]
            row[: len(excerpt) + gap_length] = np.concatenate(segments)
        return engine.predict_on_batch(ids)

    def compute_accuracy(logits: np.ndarray) -> float:
        probabilities = compute_probabilities(logits - logits.mean(axis=0) + mean_without_gap)
        return float((probabilities.argmax(axis=1) == examples.labels[rows]).mean())

    mean_without_gap = compute_logits(0, gap_first=False).mean(axis=0)
    gap_after = [compute_accuracy(compute_logits(n, gap_first=False)) for n in GAP_LENGTHS]
    gap_before = [compute_accuracy(compute_logits(n, gap_first=True)) for n in GAP_LENGTHS]
    return np.array([gap_after, gap_before])


def _find_neutral_words(examples: Examples) -> np.ndarray:
    """Return the token ids of the 25% of common words whose frequency varies least by class."""
    word_count = min(examples.vocabulary_size, _COMMON_WORD_COUNT)
    token_labels = examples.labels.repeat(examples.full_lengths)
    is_common = examples.tokens < word_count
    counts = np.ones((examples.labels.max() + 1, word_count))
    np.add.at(counts, (token_labels[is_common], examples.tokens[is_common]), 1)
    frequencies = counts / counts.sum(axis=1, keepdims=True)
    ratios = frequencies.max(axis=0) / frequencies.min(axis=0)
    return UNKNOWN_ID + np.argsort(ratios[UNKNOWN_ID:], kind="stable")[: max(1, word_count // 4)]


def measure_latency_ms(
    hyperparameters: Hyperparameters, weights: Sequence[np.ndarray], examples: Examples
) -> float:
    """Return the CPU engine's minimum time to classify the median-length text of `examples`."""
    median_text_index = np.argsort(examples.lengths, kind="stable")[len(examples.lengths) // 2]
    token_ids = examples.build_padded_batch(np.array([median_text_index]))
    engine, durations = CpuEngine(hyperparameters, weights, HostCallbacks()), []
    for _ in range(_LATENCY_REPEAT_COUNT):
        start_time = time.perf_counter()
        engine.predict_on_batch(token_ids)
        durations.append(time.perf_counter() - start_time)
    return 1000 * min(durations)
