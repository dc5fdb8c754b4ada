"""The tasks that a sweep sends to worker processes.

A task imports its engine or TensorFlow when it is called, so the coordinator never loads them.
"""

import dataclasses
import functools
import gc
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sentiment_search.data.dataset import Dataset
from sentiment_search.data.labels import normalize_label
from sentiment_search.data.trial_data import TrialData
from sentiment_search.engines.devices import Device, MemoryEstimate
from sentiment_search.environment import KERAS_OPTIONAL_MODULES, hide_modules
from sentiment_search.execution.worker import TaskContext
from sentiment_search.study.trial import Hyperparameters, Trial, TrialResult
from sentiment_search.training.baseline import LinearBaseline


@functools.cache
def _freeze_library_objects() -> None:
    """Exempt existing objects from garbage collection, so that one after each trial is cheap."""
    gc.freeze()


@dataclass(frozen=True, kw_only=True)
class TrainTask:
    """Trains `trial` and sends each epoch. It resumes from any checkpoint in `work_directory`."""

    trial: Trial
    data: TrialData
    work_directory: Path
    inherited_metrics: Mapping[str, float] | None = None
    """For a refit, the validation metrics of the trial that it repeats."""

    @property
    def artifact_directory(self) -> Path:
        """The directory to which the trial's artifacts are written."""
        return self.work_directory / "files"

    @property
    def cache_directories(self) -> list[Path]:
        """The cache directories that the trial reads, parents before their subdirectories."""
        dataset_directory = self.data.dataset.directory
        token_directory = dataset_directory / self.trial.hyperparameters.tokenizer
        entries = [entry for entry in (self.data.vectors, self.data.unlabelled) if entry]
        return [dataset_directory, token_directory, *(entry.directory for entry in entries)]

    def estimate_memory(self, device: Device) -> MemoryEstimate | None:
        """Return the memory that it needs on `device`, or None if it cannot run there."""
        hyperparameters, dataset = self.trial.hyperparameters, self.data.dataset
        splits = [dataset.load_examples(name, hyperparameters) for name in ("train", "validation")]
        if self.data.unlabelled:
            splits.append(self.data.unlabelled.load_examples(hyperparameters))
        return device.estimate_memory(hyperparameters, len(dataset.classes), splits)

    def __call__(self, context: TaskContext) -> TrialResult:
        """Train the trial, and return its result with the metric `peak_memory_mb` added."""
        from sentiment_search.training.trial_runner import TrialContext, run_trial

        _freeze_library_objects()
        shutil.rmtree(self.artifact_directory, ignore_errors=True)  # from an earlier attempt
        self.artifact_directory.mkdir(parents=True)
        trial_context = TrialContext(
            device=context.device,
            host=context.host,
            read_clocks=context.read_clocks,
            checkpoint_path=self.work_directory / "checkpoint",
            output_directory=self.artifact_directory,
            send_message=context.send_message,
        )
        try:
            result = run_trial(self.trial, self.data, trial_context, self.inherited_metrics)
        finally:
            gc.collect()  # Keras models are reference cycles that hold large arrays
        memory_metric = {"peak_memory_mb": context.peak_memory_bytes / 2**20}
        return dataclasses.replace(result, metrics=result.metrics | memory_metric)


@dataclass(frozen=True)
class ScoreTestSetTask:
    """Scores the model in `artifact_directory` on the test set, and writes predictions there."""

    hyperparameters: Hyperparameters
    dataset: Dataset
    artifact_directory: Path

    def estimate_memory(self, device: Device) -> MemoryEstimate | None:
        """Return the memory that it needs on `device`, or None if it cannot run there."""
        examples = self.dataset.load_examples("test", self.hyperparameters)
        return device.estimate_memory(self.hyperparameters, len(self.dataset.classes), [examples])

    def __call__(self, context: TaskContext) -> dict[str, float]:
        """Return the test scores, and the seconds that scoring took on each clock."""
        from sentiment_search.serving.scoring import score_test_set

        start_times = context.read_clocks()
        scores = score_test_set(
            self.hyperparameters,
            self.dataset,
            self.artifact_directory,
            context.device,
            context.host,
        )
        end_times = context.read_clocks()
        return scores | {f"test_{name}": end_times[name] - start_times[name] for name in end_times}


@dataclass(frozen=True)
class PredictValidationTask:
    """Classifies the raw validation texts of `dataset` with a model trained on other data."""

    model_directory: Path
    dataset: Dataset

    def __call__(self, _: TaskContext) -> np.ndarray | None:
        """Return each text's index into `dataset.classes`, or None if the classes differ."""
        from sentiment_search.serving.cpu_classifier import CpuClassifier

        classifier = CpuClassifier(self.model_directory)
        indices = {normalize_label(name): index for index, name in enumerate(self.dataset.classes)}
        if set(map(normalize_label, classifier.classes)) != indices.keys():
            return None
        labels = classifier.predict(self.dataset.read_split("validation", ["text"]))["label"]
        return np.array([indices[normalize_label(label)] for label in labels])


@dataclass(frozen=True)
class ExportTask:
    """Exports the model in `artifact_directory` to `output_directory`, as a standalone model."""

    hyperparameters: Hyperparameters
    dataset: Dataset
    artifact_directory: Path
    output_directory: Path

    def __call__(self, _: TaskContext) -> bool:
        """Return False if TensorFlow is missing. Raise if the export predicts differently."""
        try:
            with hide_modules(*KERAS_OPTIONAL_MODULES):
                from sentiment_search.serving.export import export_trial_model
        except ImportError:
            return False
        export_trial_model(
            self.hyperparameters, self.dataset, self.artifact_directory, self.output_directory
        )
        return True


@dataclass(frozen=True)
class BaselineTask:
    """Trains the linear `baseline` into the cache, and sends its progress as notices."""

    baseline: LinearBaseline

    def __call__(self, context: TaskContext) -> None:
        """Train and score `baseline`, unless it is cached."""
        self.baseline.prepare_cache(context.send_message)
