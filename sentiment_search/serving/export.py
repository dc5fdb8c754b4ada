"""Converts a trial's weights to Keras and TensorFlow models that load without this package."""

import shutil
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from sentiment_search.data.dataset import Dataset
from sentiment_search.model.classifier import (
    ENCODER_CONFIG_FILE,
    ENCODER_DIRECTORY,
    FORMULA_ESCAPE_PATTERN,
    MODEL_FILE,
    Classifier,
)
from sentiment_search.model.keras_model import build_model, get_recurrent_layers
from sentiment_search.model.weights_file import read_weights
from sentiment_search.serving.graph_encoder import GraphEncoder
from sentiment_search.study.trial import MODEL_DIRECTORY, Hyperparameters
from sentiment_search.training.artifacts import REFERENCE_PROBABILITIES_FILE

_TOLERANCE = 1e-3  # absolute, on probabilities; a GPU may multiply in less than float32 precision


def export_trial_model(
    hyperparameters: Hyperparameters,
    dataset: Dataset,
    artifact_directory: Path,
    output_directory: Path,
) -> None:
    """Write the trial's model from `artifact_directory` as a Keras model with a text encoder.

    Raise `RuntimeError` if its probabilities for raw validation texts differ from those in
    `REFERENCE_PROBABILITIES_FILE` by a median of more than `_TOLERANCE`.
    """
    model_directory = artifact_directory / MODEL_DIRECTORY
    output_directory.mkdir(parents=True, exist_ok=True)
    weights = read_weights(model_directory, hyperparameters)
    build_model(hyperparameters, weights).save(output_directory / MODEL_FILE)
    shutil.copyfile(model_directory / ENCODER_CONFIG_FILE, output_directory / ENCODER_CONFIG_FILE)
    classifier = Classifier(output_directory, GraphEncoder)
    tf.saved_model.save(classifier.encoder, str(output_directory / ENCODER_DIRECTORY))
    classifier.encoder = tf.saved_model.load(str(output_directory / ENCODER_DIRECTORY))

    expected = np.load(artifact_directory / REFERENCE_PROBABILITIES_FILE)
    texts = dataset.read_split("validation", ["text"])["text"][: len(expected)]
    actual = classifier.predict(texts).drop(columns="label").to_numpy()
    # The median, because a SimpleRNN can amplify rounding errors on a few long texts.
    error = np.median(np.abs(actual - expected).max(axis=1))
    if not error <= _TOLERANCE:  # also if it is NaN
        raise RuntimeError(
            f"Exported model: median probability error {error:.2g} exceeds tolerance {_TOLERANCE}."
        )


def write_saved_model(model_directory: Path, output_directory: Path) -> None:
    """Write the model in `model_directory` as a SavedModel from strings to predictions."""
    classifier, module = Classifier(model_directory, GraphEncoder), tf.Module()
    for layer in get_recurrent_layers(classifier.model):
        # A graph that is traced with cuDNN kernels would run only on a GPU.
        if isinstance(layer, keras.layers.Bidirectional):
            layer.forward_layer.use_cudnn = layer.backward_layer.use_cudnn = False
        else:
            layer.use_cudnn = False
    module.encoder = classifier.encoder
    module.weights = [variable.value for variable in classifier.model.variables]

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "text")], autograph=False)
    def serve(text: tf.Tensor) -> dict[str, tf.Tensor]:
        # Remove the prefix that `predict` adds to CSV cells to prevent formula injection.
        unescaped = tf.strings.regex_replace(text, FORMULA_ESCAPE_PATTERN, r"\1")
        logits = classifier.model(module.encoder(unescaped), training=False)
        if logits.shape[1] == 1:  # a single logit scores the second of two classes
            logits = tf.concat([tf.zeros_like(logits), logits], axis=1)
        label = tf.gather(classifier.classes, tf.argmax(logits, axis=1))
        return {"label": label, "probabilities": tf.nn.softmax(logits)}

    module.serve, module.classes = serve, tf.Variable(classifier.classes, trainable=False)
    tf.saved_model.save(module, str(output_directory), signatures=serve)
