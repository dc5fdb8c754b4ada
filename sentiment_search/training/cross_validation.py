"""K-fold cross-validation of a trial: out-of-fold predictions for the training split."""

import contextlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from sentiment_search.data.dataset import Dataset
from sentiment_search.study.trial import CROSS_VALIDATION_FILE
from sentiment_search.training.trainer import Trainer


def cross_validate(
    dataset: Dataset,
    fold_count: int,
    epoch_count: int,
    create_fold_trainer: Callable[[np.ndarray, int], Trainer],
) -> np.ndarray:
    """Return the out-of-fold predicted labels [`epoch_count`, training texts].

    `create_fold_trainer` takes a fold's boolean mask [training texts] and its index.
    """
    table = dataset.read_split("train", ["example", "label", *["group"] * dataset.grouped])
    # Each duplicate set or group is in one fold. Round-robin in label order stratifies the folds.
    key_column = "group" if dataset.grouped else "example"
    keys = table.drop_duplicates(key_column).sort_values("label", kind="stable")[key_column]
    folds = pd.Index(keys).get_indexer(pd.Index(table[key_column])) % fold_count
    # A fold that diverges keeps its last finite epoch's predictions, or else the majority class.
    predicted_labels = np.full((epoch_count, len(table)), table["label"].mode()[0], np.int16)
    for fold in np.unique(folds):
        is_held_out = folds == fold
        trainer = create_fold_trainer(is_held_out, int(fold))
        with contextlib.closing(trainer.engine):
            train = dataset.load_examples("train", trainer.hyperparameters)
            trainer.validation = train.select_rows(np.flatnonzero(is_held_out))
            trainer.hyperparameters = trainer.hyperparameters.model_copy(update={"patience": 0})
            for index, _ in enumerate(trainer.run_epochs(epoch_count)):
                predicted_labels[index:, is_held_out] = trainer.state.predicted_labels[-1]
    return predicted_labels


def save_example_index(dataset: Dataset, output_directory: Path) -> None:
    """Write a CSV row per text in `Traces.candidates`, with its id, class and any group."""
    columns = ["example", "label", *["group"] * dataset.grouped]
    validation, train = (dataset.read_split(split, columns) for split in ("validation", "train"))
    if dataset.grouped:  # each split numbers its groups from 0
        train["group"] += validation["group"].max() + 1
    table = pd.concat([validation, train]).rename(columns={"label": "class"})
    table.to_csv(output_directory / CROSS_VALIDATION_FILE, index=False)
