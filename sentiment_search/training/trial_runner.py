"""Runs one trial: from cached data to its metrics and a directory of artifacts."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sentiment_search.data.dataset import Dataset
from sentiment_search.data.trial_data import TrialData
from sentiment_search.engines.devices import Device
from sentiment_search.engines.interface import Engine, HostCallbacks, ResumableEngine, TrainingSteps
from sentiment_search.events import Notice
from sentiment_search.model.weights import build_layer_specs, format_summary, initialize_weights
from sentiment_search.study.trial import Epoch, TrainingResumed, Trial, TrialResult
from sentiment_search.training import artifacts, checkpoint, diagnostics, scoring
from sentiment_search.training.cross_validation import cross_validate, save_example_index
from sentiment_search.training.trainer import Trainer, TrainingState
from sentiment_search.training.training_set import TrainingSet

_FOLD_SEED_STRIDE = 2**31  # exceeds every valid study seed, so fold seeds are distinct


@dataclass(frozen=True, kw_only=True)
class TrialContext:
    """The device, paths and callbacks that a worker provides to `run_trial`."""

    device: Device
    host: HostCallbacks
    read_clocks: Callable[[], Mapping[str, float]]
    """Returns cumulative seconds by resource, such as `cpu_seconds`."""
    checkpoint_path: Path
    output_directory: Path
    send_message: Callable[[Epoch | TrainingResumed | Notice], None]
    """Sends a progress message to the coordinator."""


def create_initial_weights(
    trial: Trial, data: TrialData
) -> tuple[list[np.ndarray], dict[str, float]]:
    """Return the untrained weights of `trial`, and the coverage metrics of any word vectors."""
    hyperparameters, dataset = trial.hyperparameters, data.dataset
    vocabulary_size, matrix = dataset.get_vocabulary_size(hyperparameters), None
    coverage: dict[str, float] = {}
    if data.vectors:
        dimension, normalized = hyperparameters.embedding_dim, hyperparameters.embedding_normalised
        matrix, coverage = data.vectors.build_embedding(vocabulary_size, dimension, normalized)
    weights = initialize_weights(
        hyperparameters,
        vocabulary_size=vocabulary_size,
        class_count=len(dataset.classes),
        seed=trial.rng_seed,
        embedding_matrix=matrix,
    )
    return weights, coverage


def create_trainer(
    trial: Trial,
    data: TrialData,
    engine: Engine,
    host: HostCallbacks,
    excluded_mask: np.ndarray | None = None,
) -> Trainer:
    """Return a trainer for `trial` on `engine`, which the caller must close.

    `excluded_mask` [training texts] selects the held-out fold of a cross-validation.
    """
    return Trainer(
        engine=engine,
        hyperparameters=trial.hyperparameters,
        training_set=TrainingSet(trial, data, host, excluded_mask),
        validation=data.dataset.load_examples("validation", trial.hyperparameters),
        seed=trial.rng_seed,
    )


def warm_up_engine(engine: ResumableEngine, trainer: Trainer) -> None:
    """Run one step at learning rate 0, so that no epoch's time includes kernel compilation."""
    examples, targets = trainer.training_set.get_epoch_data(None)
    rows, zeros = np.argsort(examples.lengths)[: trainer.hyperparameters.batch_size], np.zeros(1)
    steps = TrainingSteps(
        examples=examples,
        targets=targets,
        batches=[rows],
        learning_rates=zeros,
        embedding_rates=zeros,
        perturbation_norms=zeros + trainer.hyperparameters.adversarial,
        dropout_keys=np.zeros(1, int),
    )
    optimizer_state = engine.get_optimizer_state()
    engine.train_steps(steps)
    engine.compute_logits(examples.select_rows(rows[:1]))
    engine.set_optimizer_state(optimizer_state)


def run_trial(
    trial: Trial,
    data: TrialData,
    context: TrialContext,
    inherited_metrics: Mapping[str, float] | None = None,
) -> TrialResult:
    """Train `trial`, resuming from any checkpoint, and write its artifacts. See `save_trial`."""
    hyperparameters, dataset, device = trial.hyperparameters, data.dataset, context.device
    checkpoint_path, directory = context.checkpoint_path, context.output_directory
    weights, metrics = create_initial_weights(trial, data)
    with contextlib.closing(device.create_engine(hyperparameters, weights, context.host)) as engine:
        trainer = create_trainer(trial, data, engine, context.host)
        trainer.read_clocks = context.read_clocks
        warm_up_engine(engine, trainer)
        try:
            if checkpoint_path.exists():
                trainer.state = checkpoint.restore_checkpoint(
                    checkpoint_path, engine, device.hardware, trial.stop_after
                )
                context.send_message(TrainingResumed(trainer.state.epochs))
        except checkpoint.UnusableCheckpointError as error:
            message = f"Trial {trial.key} restarts at epoch 1. Its checkpoint is not used: {error}."
            context.send_message(Notice(message))
        metrics["initial_epoch"] = len(trainer.state.epochs)
        for epoch in trainer.run_epochs(trial.stop_after):
            if epoch.number < hyperparameters.epochs:
                checkpoint.save_checkpoint(checkpoint_path, trainer, engine, device.hardware)
            context.send_message(epoch)

    def create_fold_trainer(excluded_mask: np.ndarray, fold: int) -> Trainer:
        fold_trial = dataclasses.replace(trial, seed=trial.seed + (fold + 1) * _FOLD_SEED_STRIDE)
        fold_weights, _ = create_initial_weights(fold_trial, data)
        fold_engine = device.create_engine(hyperparameters, fold_weights, context.host)
        return create_trainer(fold_trial, data, fold_engine, context.host, excluded_mask)

    fold_labels = None  # out-of-fold predictions
    if trial.fold_count:
        epoch_count = max(1, len(trainer.state.epochs))
        fold_labels = cross_validate(dataset, trial.fold_count, epoch_count, create_fold_trainer)
        save_example_index(dataset, directory)
    metrics |= save_trial(trainer, dataset, directory, inherited_metrics, fold_labels)
    tags = {
        "training_path": device.get_training_path(hyperparameters),
        "hardware": device.hardware,
        "device": device.name,
    }
    return TrialResult(
        status="diverged" if trainer.state.diverged else "finished", metrics=metrics, tags=tags
    )


def save_trial(
    trainer: Trainer,
    dataset: Dataset,
    output_directory: Path,
    inherited_metrics: Mapping[str, float] | None = None,
    out_of_fold_labels: np.ndarray | None = None,
) -> dict[str, float]:
    """Calibrate the model of the selected epoch, write its artifacts and return its metrics.

    A refit has trained on the validation split, so `inherited_metrics` replaces its validation
    scores and temperature. `out_of_fold_labels` is the result of any `cross_validate`.
    """
    hyperparameters, state, validation = trainer.hyperparameters, trainer.state, trainer.validation
    train, labels = dataset.load_examples("train", hyperparameters), validation.labels
    if state.selected:
        probabilities = state.selected.probabilities
    else:  # diverged in the first epoch: predict the class priors
        probabilities = np.tile(np.bincount(train.labels) / len(train.labels), (len(labels), 1))
    metrics = scoring.compute_validation_metrics(probabilities, labels)
    if state.selected:
        metrics["temperature"] = scoring.fit_temperature(probabilities, labels)
        metrics |= inherited_metrics or {}
        temperature = metrics["temperature"]
        probabilities = scoring.apply_temperature(probabilities, temperature)
        *hidden_weights, output_kernel, output_bias = state.selected.weights
        weights = [*hidden_weights, output_kernel / temperature, output_bias / temperature]
        metrics["latency_ms"] = diagnostics.measure_latency_ms(hyperparameters, weights, validation)
        artifacts.save_model(hyperparameters, weights, dataset, probabilities, output_directory)
    if not trainer.training_set.refit:
        artifacts.save_traces(trainer, probabilities, output_directory, out_of_fold_labels)
        artifacts.save_predictions(
            dataset, "validation", validation, probabilities, output_directory
        )
    word_count, class_count = dataset.get_vocabulary_size(hyperparameters), len(dataset.classes)
    layers = build_layer_specs(hyperparameters, vocabulary_size=word_count, class_count=class_count)
    summary = format_summary(hyperparameters, layers)
    (output_directory / "model_summary.txt").write_text(summary, encoding="utf-8")
    truncated_counts = ((split.full_lengths > split.lengths).sum() for split in (train, validation))
    recurrent_layers = [layer for layer in layers if layer.kind == "recurrent"]
    return metrics | {
        "truncated_texts": int(sum(truncated_counts)),
        "parameters": sum(layer.parameter_count for layer in layers),
        "embedding_parameters": layers[0].parameter_count,
        "recurrent_parameters": sum(layer.parameter_count for layer in recurrent_layers),
        **_compute_cost_metrics(state),
    }


def _compute_cost_metrics(state: TrainingState) -> dict[str, float]:
    """Return the epoch counts, times and throughput that `state` has accumulated."""
    metrics: dict[str, float] = {"epochs_run": len(state.epochs), **state.resource_seconds}
    # Not wall-clock time, which is lower for a sweep's last trials because they get more threads.
    compute_seconds = metrics.get("gpu_seconds", metrics.get("cpu_seconds"))
    if compute_seconds is not None:
        metrics["compute_seconds"] = round(compute_seconds, 3)
    if not state.selected:
        return metrics
    train_seconds = sum(epoch.train_seconds for epoch in state.epochs)
    return metrics | {
        "best_epoch": state.selected.epoch.number,
        "train_seconds": train_seconds,
        "val_seconds": sum(epoch.val_seconds for epoch in state.epochs),
        "tokens_per_second": state.token_count / train_seconds,
    }
