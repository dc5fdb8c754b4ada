"""Writes and reads a model's weights in Keras's HDF5 format, without importing Keras."""

import zipfile
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path

import h5py
import numpy as np

from sentiment_search.model.classifier import MODEL_FILE
from sentiment_search.model.weights import build_layer_specs
from sentiment_search.study.trial import Hyperparameters

WEIGHTS_FILE = "model.weights.h5"


def write_weights(
    directory: Path, hyperparameters: Hyperparameters, weights: Sequence[np.ndarray]
) -> None:
    """Write `weights` to `WEIGHTS_FILE` in `directory`, as `keras.Model.load_weights` expects."""
    buffer = BytesIO()  # HDF5 may crash the process if it writes directly to a full disk
    with h5py.File(buffer, "w") as hdf5_file:
        hdf5_file.update(zip(_list_dataset_names(hyperparameters), weights, strict=True))
    (directory / WEIGHTS_FILE).write_bytes(buffer.getbuffer())


def read_weights(directory: Path, hyperparameters: Hyperparameters) -> list[np.ndarray]:
    """Read the weights from the `.keras` archive in `directory`, or else from `WEIGHTS_FILE`."""
    archive = directory / MODEL_FILE
    path = (zipfile.Path(archive) if archive.exists() else directory) / WEIGHTS_FILE
    with h5py.File(BytesIO(path.read_bytes())) as hdf5_file:
        return [hdf5_file[name][()] for name in _list_dataset_names(hyperparameters)]


def _list_dataset_names(hyperparameters: Hyperparameters) -> list[str]:
    """Return the HDF5 path of each weight. The paths do not depend on the array sizes."""
    return [
        f"layers/{layer.name}/vars/{index}"
        for layer in build_layer_specs(hyperparameters, vocabulary_size=2, class_count=2)
        for index in range(len(layer.shapes))
    ]
