"""Writes a trial's artifacts: the model, the traces and the predictions."""

import functools
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from sentiment_search.analysis.evidence import Traces
from sentiment_search.data.dataset import Dataset
from sentiment_search.data.examples import Examples
from sentiment_search.model.classifier import ENCODER_CONFIG_FILE
from sentiment_search.model.weights_file import write_weights
from sentiment_search.study.trial import (
    MODEL_DIRECTORY,
    TRACES_FILE,
    Hyperparameters,
    get_predictions_filename,
)
from sentiment_search.training import diagnostics
from sentiment_search.training.scoring import to_predicted_labels
from sentiment_search.training.trainer import Trainer

REFERENCE_PROBABILITIES_FILE = "check.npy"
"""Probabilities for the first validation texts, which an exported model must reproduce."""

_REFERENCE_TEXT_COUNT, _MAX_GRADIENT_NORM_BINS = 32, 100


def save_model(
    hyperparameters: Hyperparameters,
    weights: list[np.ndarray],
    dataset: Dataset,
    probabilities: np.ndarray,
    output_directory: Path,
) -> None:
    """Write `weights`, the model's metadata, and the first rows of validation `probabilities`."""
    model_directory = output_directory / MODEL_DIRECTORY
    model_directory.mkdir(parents=True)
    write_weights(model_directory, hyperparameters, weights)
    metadata = {
        "classes": dataset.classes,
        "hyperparameters": hyperparameters.model_dump(),
        "unspaced": dataset.unspaced,
        "vocabulary": _read_vocabulary(dataset, hyperparameters.tokenizer, len(weights[0])),
    }
    (model_directory / ENCODER_CONFIG_FILE).write_text(json.dumps(metadata))
    np.save(output_directory / REFERENCE_PROBABILITIES_FILE, probabilities[:_REFERENCE_TEXT_COUNT])


def save_traces(
    trainer: Trainer,
    probabilities: np.ndarray,
    output_directory: Path,
    out_of_fold_labels: np.ndarray | None,
) -> None:
    """Write the `Traces` of `trainer`. `probabilities` are the selected epoch's, on validation."""
    hyperparameters, state = trainer.hyperparameters, trainer.state
    gradient_decay, gap_accuracy = np.empty(0), np.empty((2, 0))
    if state.selected:
        arguments = hyperparameters, state.selected.weights, trainer.validation
        gradient_decay = diagnostics.measure_gradient_decay(*arguments)
        if hyperparameters.pooling == "last" and not hyperparameters.bidirectional:
            gap_accuracy = diagnostics.measure_gap_accuracy(*arguments)
    selected_labels = to_predicted_labels(probabilities)
    uses_early_stopping = hyperparameters.patience and not state.diverged
    candidates = np.array(state.predicted_labels if uses_early_stopping else [selected_labels])
    if out_of_fold_labels is not None:
        candidates = np.hstack([candidates, out_of_fold_labels[-len(candidates) :]])
    bin_count = min(_MAX_GRADIENT_NORM_BINS, len(state.gradient_norms))
    norm_bins = np.array_split(state.gradient_norms, bin_count)
    traces = Traces(
        kept=selected_labels,
        candidates=candidates,
        curve=np.array([epoch.val_score for epoch in state.epochs]),
        gradient_norms=np.array([norms.max() for norms in norm_bins]),
        memory=gradient_decay,
        gap_accuracy=gap_accuracy,
    )
    np.savez_compressed(output_directory / TRACES_FILE, **vars(traces))


def save_predictions(
    dataset: Dataset,
    split: str,
    examples: Examples,
    probabilities: np.ndarray,
    output_directory: Path,
) -> None:
    """Write a CSV row per text of `split`: its id, class index, token count and `probabilities`."""
    columns = _read_id_columns(dataset, split) | {"tokens": examples.full_lengths}
    for name, column in zip(dataset.classes, probabilities.T.astype(np.float32), strict=True):
        columns[f"p_{name}"] = column
    # Python opens the file, because Arrow's errors do not identify a full disk.
    with (output_directory / get_predictions_filename(split)).open("wb") as file:
        csv.write_csv(pa.table(columns), file, csv.WriteOptions(quoting_style="none"))


# The next two functions are cached because all trials in a worker use the same dataset.
@functools.lru_cache(maxsize=4)
def _read_vocabulary(dataset: Dataset, tokenizer_name: str, vocabulary_size: int) -> list[str]:
    return dataset.read_vocabulary(tokenizer_name)[:vocabulary_size]


@functools.lru_cache(maxsize=2)
def _read_id_columns(dataset: Dataset, split: str) -> dict[str, pa.Array]:
    table = dataset.read_split(split, ["example", "label", *["group"] * dataset.grouped])
    return {"class" if name == "label" else name: pa.array(table[name]) for name in table}
