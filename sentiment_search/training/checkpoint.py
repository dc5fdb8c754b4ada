"""Checkpoints between epochs, from which training resumes with bit-identical results.

A checkpoint is an uncompressed `.npz` archive, whose CRC-32 checksums detect corruption. Each list
of arrays is stored as the members `{name}/{index}`. All scalars are JSON in the member `metadata`.
"""

import json
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
from numpy.lib.npyio import NpzFile

from sentiment_search.engines.interface import AdamState, ResumableEngine
from sentiment_search.study.trial import Epoch
from sentiment_search.training.trainer import EpochSnapshot, Trainer, TrainingState

_FORMAT_VERSION = 5  # increment it when the members, the metadata or the fields of `Epoch` change
# Versions up to 4 were a 20-byte SHA-1 digest, followed by a pickle of protocol 5.
_PICKLE_OFFSET, _PICKLE_MAGIC = 20, b"\x80\x05"


class UnusableCheckpointError(Exception):
    """Training cannot resume from a checkpoint. The message gives the reason."""


def save_checkpoint(path: Path, trainer: Trainer, engine: ResumableEngine, hardware: str) -> None:
    """Atomically replace the checkpoint at `path` with the state of `trainer` and its `engine`."""
    state = trainer.state
    assert state.last
    assert state.best
    optimizer_state = engine.get_optimizer_state()
    array_lists = {
        "first_moments": optimizer_state.first_moments,
        "second_moments": optimizer_state.second_moments,
        "last": [*state.last.weights, state.last.probabilities],
        "predicted_labels": state.predicted_labels,
        "gradient_norms": [np.array(state.gradient_norms)],
    }
    if state.best is not state.last:
        array_lists["best"] = [*state.best.weights, state.best.probabilities]
    if trainer.hyperparameters.averaging:  # otherwise the engine holds `state.last.weights`
        array_lists["engine_weights"] = engine.get_weights()
    if state.pseudo_labels is not None:
        array_lists["pseudo_labels"] = [state.pseudo_labels]
    metadata = {
        "format_version": _FORMAT_VERSION,
        "hardware": hardware,
        "array_counts": {name: len(arrays) for name, arrays in array_lists.items()},
        "epochs": list(map(vars, state.epochs)),
        "best_epoch": state.best.epoch.number,
        "step_count": optimizer_state.step_count,
        "token_count": state.token_count,
        "resource_seconds": state.resource_seconds,
    }
    members = {
        f"{name}/{index}": array
        for name, arrays in array_lists.items()
        for index, array in enumerate(arrays)
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = Path(f"{path}.partial")
    with partial_path.open("wb") as file:
        np.savez(file, allow_pickle=False, metadata=json.dumps(metadata), **members)
    partial_path.replace(path)


def restore_checkpoint(
    path: Path, engine: ResumableEngine, hardware: str, stop_epoch: int | None
) -> TrainingState:
    """Load the checkpoint at `path` into `engine`, and return the training state.

    Raises `UnusableCheckpointError`, leaving `engine` unchanged, if the file is unreadable, is past
    `stop_epoch`, or is from other `hardware` (a trial's timings must be from one hardware type).
    """
    metadata, array_lists = _read_archive(path)
    if (version := metadata["format_version"]) != _FORMAT_VERSION:
        raise UnusableCheckpointError(f"it has format {version}, not {_FORMAT_VERSION}")
    if metadata["hardware"] != hardware:
        raise UnusableCheckpointError(f"it was written on {metadata['hardware']}, not {hardware}")
    epochs = [Epoch(**fields) for fields in metadata["epochs"]]
    if stop_epoch is not None and len(epochs) > stop_epoch:
        raise UnusableCheckpointError(f"it is at epoch {len(epochs)}, past epoch {stop_epoch}")

    def build_snapshot(name: str, epoch: Epoch) -> EpochSnapshot:
        *weights, probabilities = array_lists[name]
        return EpochSnapshot(epoch=epoch, weights=weights, probabilities=probabilities)

    best = last = build_snapshot("last", epochs[-1])
    if "best" in array_lists:
        best = build_snapshot("best", epochs[metadata["best_epoch"] - 1])
    moments = {name: array_lists[name] for name in ("first_moments", "second_moments")}
    engine.set_weights(array_lists.get("engine_weights", last.weights))
    engine.set_optimizer_state(AdamState(**moments, step_count=metadata["step_count"]))
    return TrainingState(
        epochs=epochs,
        predicted_labels=array_lists["predicted_labels"],
        gradient_norms=array_lists["gradient_norms"][0].tolist(),
        best=best,
        last=last,
        pseudo_labels=array_lists["pseudo_labels"][0] if "pseudo_labels" in array_lists else None,
        token_count=metadata["token_count"],
        resource_seconds=metadata["resource_seconds"],
    )


def _read_archive(path: Path) -> tuple[dict[str, Any], dict[str, list[np.ndarray]]]:
    """Return the metadata and the lists of arrays at `path`, after verifying their checksums."""
    with path.open("rb") as file:
        if file.read(_PICKLE_OFFSET + len(_PICKLE_MAGIC))[_PICKLE_OFFSET:] == _PICKLE_MAGIC:
            raise UnusableCheckpointError("it is a pickle from an older release")
        try:
            if member := ZipFile(file).testzip():
                raise ValueError(f"checksum mismatch in {member}")
            with NpzFile(file, allow_pickle=False) as archive:
                metadata = json.loads(archive["metadata"].item())
                return metadata, {
                    name: [archive[f"{name}/{index}"] for index in range(count)]
                    for name, count in metadata["array_counts"].items()
                }
        except Exception as error:  # corrupt zip headers raise many unrelated exception types
            raise UnusableCheckpointError(f"it is corrupt ({error})") from None
