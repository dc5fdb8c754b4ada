"""Scores a trial's stored model on the test set."""

import contextlib
import dataclasses
import json
from pathlib import Path

import numpy as np

from sentiment_search.data.dataset import Dataset
from sentiment_search.data.examples import UNKNOWN_ID
from sentiment_search.engines.devices import Device
from sentiment_search.engines.interface import HostCallbacks
from sentiment_search.model.classifier import ENCODER_CONFIG_FILE
from sentiment_search.model.weights_file import read_weights
from sentiment_search.study.trial import MODEL_DIRECTORY, Hyperparameters
from sentiment_search.training.artifacts import save_predictions
from sentiment_search.training.scoring import (
    compute_scores,
    predict_probabilities,
    to_predicted_labels,
)


def score_test_set(
    hyperparameters: Hyperparameters,
    dataset: Dataset,
    artifact_directory: Path,
    device: Device,
    host: HostCallbacks,
) -> dict[str, float]:
    """Return the trial's test metrics, and save its test predictions in `artifact_directory`."""
    model_directory = artifact_directory / MODEL_DIRECTORY
    weights = read_weights(model_directory, hyperparameters)
    # A stored model's vocabulary may differ from the dataset's current one, so remap the ids.
    vocabulary = json.loads((model_directory / ENCODER_CONFIG_FILE).read_bytes())["vocabulary"]
    model_ids = {word: index for index, word in enumerate(vocabulary)}
    dataset_words = dataset.read_vocabulary(hyperparameters.tokenizer)
    id_map = np.array([model_ids.get(word, UNKNOWN_ID) for word in dataset_words], np.int32)
    test = dataset.load_examples("test", hyperparameters)
    test = dataclasses.replace(test, tokens=id_map[test.tokens], vocabulary_size=len(vocabulary))
    with contextlib.closing(device.create_engine(hyperparameters, weights, host)) as engine:
        probabilities = predict_probabilities(engine, test)
    save_predictions(dataset, "test", test, probabilities, artifact_directory)
    return compute_scores(to_predicted_labels(probabilities), test.labels, dataset.test_prefix)
