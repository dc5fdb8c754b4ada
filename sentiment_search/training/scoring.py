"""Class probabilities from an engine, their metrics, and calibration by temperature scaling."""

import math

import numpy as np
from scipy import optimize

from sentiment_search.analysis.metrics import Scorer
from sentiment_search.data.examples import Examples
from sentiment_search.engines.interface import Engine
from sentiment_search.model.classifier import compute_probabilities
from sentiment_search.study.trial import METRIC_NAMES

_MAX_TEMPERATURE = 20.0


def predict_probabilities(engine: Engine, examples: Examples) -> np.ndarray:
    """Return the probabilities [texts, classes] that `engine` predicts for `examples`."""
    return compute_probabilities(engine.compute_logits(examples))


def compute_log_probabilities(probabilities: np.ndarray) -> np.ndarray:
    """Return the logarithms of `probabilities`, clipped so that zero gives a finite value."""
    return np.asarray(np.log(probabilities.clip(np.finfo(float).tiny)))


def compute_scores(
    predicted_labels: np.ndarray, labels: np.ndarray, prefix: str
) -> dict[str, float]:
    """Return every metric of `predicted_labels`, keyed `{prefix}_{metric}` as in `val_accuracy`."""
    return {
        f"{prefix}_{metric}": Scorer(metric, labels).score_predictions(predicted_labels)
        for metric in METRIC_NAMES
    }


def compute_validation_metrics(probabilities: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """Return the `val_` scores of `probabilities`, and their mean cross-entropy as `val_loss`."""
    loss = -compute_log_probabilities(probabilities[np.arange(len(labels)), labels]).mean()
    metrics = compute_scores(to_predicted_labels(probabilities), labels, "val")
    return metrics | {"val_loss": float(loss)}


def to_predicted_labels(probabilities: np.ndarray) -> np.ndarray:
    """Return the argmax [texts] of `probabilities` (or logits) [texts, classes], as int16."""
    return np.asarray(probabilities.argmax(axis=1), np.int16)


def fit_temperature(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """Return the divisor of the logits of `probabilities` that minimizes the cross-entropy.

    `labels` are smoothed, so that a small sample without errors does not drive the result to zero.
    """
    text_count, class_count = probabilities.shape
    logits, smoothing = compute_log_probabilities(probabilities), 2 / (text_count + 2)
    targets = np.full(logits.shape, smoothing / class_count)
    targets[np.arange(text_count), labels] += 1 - smoothing

    # Transpose to [classes, texts], so that the sums over a few classes vectorize.
    logits = np.ascontiguousarray((logits - logits.max(axis=1, keepdims=True)).T)
    target_logit_sum = (targets.T * logits).sum()

    def compute_loss(log_temperature: float) -> float:
        scale = math.exp(-log_temperature)
        return float(np.log(np.exp(logits * scale).sum(axis=0)).sum() - target_logit_sum * scale)

    bounds = (-math.log(_MAX_TEMPERATURE), math.log(_MAX_TEMPERATURE))
    return math.exp(optimize.minimize_scalar(compute_loss, bounds=bounds, method="bounded").x)


def apply_temperature(probabilities: np.ndarray, temperature: float) -> np.ndarray:
    """Return `probabilities` [texts, classes] after dividing their logits by `temperature`."""
    return compute_probabilities(compute_log_probabilities(probabilities) / temperature)
