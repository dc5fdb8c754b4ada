"""Classification metrics of one model.

`labels` [texts] are the true class indices, and `probabilities` have the shape [texts, classes].
"""

import numpy as np
import pandas as pd

_BIN_COUNT = 10


def compute_confusion_matrix(labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return the text counts [true class, predicted class]."""
    class_count = probabilities.shape[1]
    flat_indices = labels * class_count + probabilities.argmax(axis=1)
    return np.bincount(flat_indices, minlength=class_count**2).reshape(class_count, class_count)


def compute_class_metrics(confusion_matrix: np.ndarray, classes: list[str]) -> pd.DataFrame:
    """Return the `precision`, `recall` and support (`texts`) of each `class`. 0 / 0 gives NaN."""
    true_positives, support = pd.Series(np.diag(confusion_matrix)), confusion_matrix.sum(axis=1)
    precision, recall = true_positives / confusion_matrix.sum(axis=0), true_positives / support
    return pd.DataFrame(
        {"class": classes, "precision": precision, "recall": recall, "texts": support}
    )


def compute_calibration_curve(labels: np.ndarray, probabilities: np.ndarray) -> pd.DataFrame:
    """Return the mean `confidence`, the `accuracy` and the number of `texts` per confidence bin."""
    confidence, correct = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels
    bin_edges = np.linspace(1 / probabilities.shape[1], 1, _BIN_COUNT + 1)
    table = pd.DataFrame({"confidence": confidence, "correct": correct})
    return table.groupby(np.digitize(confidence, bin_edges[1:-1])).agg(
        confidence=("confidence", "mean"), accuracy=("correct", "mean"), texts=("correct", "size")
    )


def compute_calibration_error(curve: pd.DataFrame) -> float:
    """Return the expected calibration error of a `curve` from `compute_calibration_curve`."""
    errors = (curve["confidence"] - curve["accuracy"]).abs()
    return float(np.average(errors, weights=curve["texts"]))


def find_confused_pairs(confusion_matrix: np.ndarray, classes: list[str]) -> pd.DataFrame:
    """Return the number of `mistakes` per true `label` and `predicted` class, largest first."""
    rows, columns = np.nonzero(confusion_matrix - np.diag(np.diag(confusion_matrix)))
    pairs = pd.DataFrame({"label": np.take(classes, rows), "predicted": np.take(classes, columns)})
    pairs["mistakes"] = confusion_matrix[rows, columns]
    return pairs.sort_values("mistakes", ascending=False, kind="stable")


def find_misclassified_indices(labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return the indices of the misclassified texts, in descending order of confidence."""
    indices = np.flatnonzero(probabilities.argmax(axis=1) != labels)
    return np.asarray(indices[np.argsort(-probabilities[indices].max(axis=1), kind="stable")])
