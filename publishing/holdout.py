"""Scores the models of a finished study on the test set, to check its verdicts."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import sentiment_search as ss
from sentiment_search import environment
from sentiment_search.analysis.evidence import Evidence
from sentiment_search.data.dataset import Dataset
from sentiment_search.engines.cpu.engine import CpuEngine
from sentiment_search.engines.interface import HostCallbacks
from sentiment_search.events import log_notices
from sentiment_search.execution.capacity import get_core_count
from sentiment_search.model.weights_file import read_weights
from sentiment_search.search.inputs import fetch_inputs
from sentiment_search.study.trial import MODEL_DIRECTORY
from sentiment_search.tracking.study_record import StudyRecord
from sentiment_search.training.scoring import predict_probabilities, to_predicted_labels


def rescore_on_test_set(record: StudyRecord, evidence: Evidence) -> Evidence:
    """Return `evidence` with the validation texts and predictions replaced by the test set's.

    Each model keeps the epoch and the `tune` values that were selected on the validation set.
    """
    study = ss.load_study(record.name)
    dataset = fetch_inputs(study, offline=environment.is_offline(), listener=log_notices).dataset
    trials, traces = evidence.best_tuned_trials, {}
    for key in trials["trial"]:
        labels = _predict_test_labels(record, dataset, key)
        traces[key] = replace(evidence.traces[key], kept=labels, candidates=labels[None])
    texts = dataset.read_split("test", ["example", "label"]).rename(columns={"label": "class"})
    return replace(evidence, trials=trials, traces=traces, validation=texts, tune={})


def _predict_test_labels(record: StudyRecord, dataset: Dataset, key: str) -> np.ndarray:
    """Return the labels [test texts] that the trial `key` predicts, cached on disk by run ID."""
    trial = record.get_trial_with_model(key)
    cache_path = environment.get_cache_directory() / "test-labels" / f"{trial.run_id}.npy"
    if not cache_path.exists():
        hyperparameters = trial.planned.hyperparameters
        with tempfile.TemporaryDirectory() as temporary:
            directory = record.download_artifacts(trial.run_id, Path(temporary))
            weights = read_weights(directory / MODEL_DIRECTORY, hyperparameters)
        core_count = get_core_count()
        callbacks = HostCallbacks(get_thread_count=lambda: core_count)
        engine = CpuEngine(hyperparameters, weights, callbacks)
        examples = dataset.load_examples("test", hyperparameters)
        cache_path.parent.mkdir(exist_ok=True)
        np.save(cache_path, to_predicted_labels(predict_probabilities(engine, examples)))
    return np.asarray(np.load(cache_path))
