"""A trained model that classifies raw strings.

Every registered model contains a copy of this file, so it must load without `sentiment_search`.
Keras and TensorFlow are imported lazily, since subclasses of `Classifier` predict without them.
"""

import importlib
import json
import os
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    import keras

MODEL_FILE, ENCODER_CONFIG_FILE, ENCODER_DIRECTORY = "model.keras", "text.json", "encoder"
FORMULA_ESCAPE_PATTERN = r"^'+(\s*[=+@-]|[\t\r])"
"""Matches the apostrophes that escape a spreadsheet formula; `_encode_utf8` removes them."""
_MAX_BATCH_TEXTS, _MAX_BATCH_BYTES = 512, 1_000_000


def compute_probabilities(logits: np.ndarray) -> np.ndarray:
    """Return the softmax [texts, classes] of `logits` [texts, logits], in float64.

    A single logit belongs to the second class; the first class has an implicit logit of zero.
    """
    logits = logits.astype(np.float64)
    if logits.shape[1] == 1:
        logits = np.concatenate([np.zeros_like(logits), logits], axis=1)
    with np.errstate(invalid="ignore"):
        exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(exponentials / exponentials.sum(axis=1, keepdims=True))


def load_keras_model(path: Path) -> keras.Model:
    """Load the `.keras` file at `path`, without `keras.saving.load_model`.

    That function identifies shared objects by their `id()` in the saving process. If Python reused
    an `id()`, a bidirectional layer gets another layer's initializer, and loading fails.
    """
    import keras

    with zipfile.ZipFile(path) as archive, warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*destroy the mask")
        model = keras.saving.deserialize_keras_object(json.loads(archive.read("config.json")))
    model.load_weights(path)
    suppress_mask_warnings(model.layers)
    return model


def suppress_mask_warnings(layers: Iterable[keras.Layer]) -> None:
    """Suppress the "destroy the mask" warning of recurrent `layers`, which get explicit masks."""
    import keras

    for layer in layers:
        if isinstance(layer, keras.layers.Bidirectional):
            suppress_mask_warnings([layer.forward_layer, layer.backward_layer])
        if isinstance(layer, keras.layers.RNN | keras.layers.Bidirectional):
            layer.supports_masking = True


class Classifier:
    """Classifies strings. Holds the Keras `model`, the `vocabulary` by token id, and `classes`."""

    training_fingerprints: np.ndarray | None = None
    """The hashes of the training texts, if the model was loaded from a store that recorded them."""

    def __init__(self, directory: Path, create_encoder: Callable[..., Any] | None = None) -> None:
        """Load the model in `directory`, and its saved text encoder if `create_encoder` is None."""
        metadata = json.loads((directory / ENCODER_CONFIG_FILE).read_bytes())
        self.classes: list[str] = metadata["classes"]
        self.vocabulary: list[str] = metadata["vocabulary"]
        self.hyperparameters: dict[str, Any] = metadata["hyperparameters"]
        if create_encoder:
            tokenizer, unspaced = self.hyperparameters["tokenizer"], metadata["unspaced"]
            max_length = self.hyperparameters["max_length"]
            self.encoder = create_encoder(self.vocabulary, tokenizer, max_length, unspaced)
        else:
            import tensorflow as tf

            self.encoder = tf.saved_model.load(str(directory / ENCODER_DIRECTORY))
        self._load_model(directory)

    def _load_model(self, directory: Path) -> None:
        self.model = load_keras_model(directory / MODEL_FILE)

    def encode(self, texts: Any) -> np.ndarray:
        """Return the model's input for `texts`: right-padded token ids [texts, steps]."""
        return np.asarray(self.encoder(_encode_utf8(_extract_text_column(texts))))

    def predict(self, texts: Any) -> pd.DataFrame:
        """Return a row per text, in order, with its `label` and a `p_<class>` for each class.

        `texts` is a string, a list, a Series, or a table with one column or a column `text`.
        If `texts` is a Series or a DataFrame, the result has the same index.
        """
        column = _extract_text_column(texts)
        strings = _encode_utf8(column)
        probabilities = np.empty((len(strings), len(self.classes)))
        remaining_rows, batches = np.argsort([-len(text) for text in strings], kind="stable"), []
        while len(remaining_rows):
            max_bytes = len(strings[remaining_rows[0]])
            batch_size = min(_MAX_BATCH_TEXTS, 1 + _MAX_BATCH_BYTES // (1 + max_bytes))
            batches.append(remaining_rows[:batch_size])
            remaining_rows = remaining_rows[batch_size:]
        batch_logits = self._compute_logits([strings[rows] for rows in batches])
        for rows, logits in zip(batches, batch_logits, strict=True):
            probabilities[rows] = compute_probabilities(np.asarray(logits))
        columns = {f"p_{name}": p for name, p in zip(self.classes, probabilities.T, strict=True)}
        labels = np.array(self.classes)[probabilities.argmax(axis=1)]
        return pd.DataFrame({"label": labels, **columns}, column.index)

    def _compute_logits(self, batches: list[np.ndarray]) -> Iterable[Any]:
        return (self._predict_function(self.encoder(texts)) for texts in batches)

    @cached_property
    def _predict_function(self) -> Any:
        import tensorflow as tf

        forward = tf.function(lambda ids: self.model(ids, training=False), autograph=False)
        return forward.get_concrete_function(tf.TensorSpec([None, None], tf.int32))


def _extract_text_column(texts: Any) -> pd.Series:
    """Return the strings of `texts`, in any form that `Classifier.predict` accepts."""
    if isinstance(texts, pd.Series):
        return texts
    if isinstance(texts, Mapping):
        texts = {name: _to_sequence(values) for name, values in texts.items()}
    elif not isinstance(texts, pd.DataFrame):
        texts = _to_sequence(texts)
        if not any(isinstance(row, Mapping | list | tuple) for row in texts):
            return pd.Series(texts, dtype=object)
    table = pd.DataFrame(texts, dtype=object)
    text_columns = table.loc[:, table.columns == "text"] if "text" in table else table
    if text_columns.shape[1] != 1:
        raise ValueError(f'Name one column "text". The input has {list(table.columns)[:20]}.')
    return text_columns.iloc[:, 0]


def _to_sequence(values: Any) -> Any:
    """Return `values` as a list or a Series; a scalar becomes a list of one."""
    values = values.tolist() if isinstance(values, np.ndarray) else values
    if isinstance(values, pd.Series):
        return values
    return [values] if isinstance(values, str | bytes) or not np.iterable(values) else list(values)


def _encode_utf8(texts: pd.Series) -> np.ndarray:
    """Return `texts` as an object array of UTF-8 bytes, without formula escapes."""
    encoded = []
    for index, text in enumerate(texts.tolist()):
        if not isinstance(text, str):
            raise TypeError(f"Every text must be a string, but text {index} is {text!r}.")
        if text.startswith("'"):
            text = re.sub(FORMULA_ESCAPE_PATTERN, r"\1", text, flags=re.ASCII)
        encoded.append(text.encode(errors="replace"))
    return np.array(encoded, object)


def _load_pyfunc(path: str) -> Classifier:
    """MLflow's entry point. Load the model at `path`, with `sentiment_search` if installed."""
    os.environ.setdefault("KERAS_BACKEND", "tensorflow")  # overrides ~/.keras/keras.json
    try:
        package = importlib.import_module("sentiment_search")
    except ImportError:
        return Classifier(Path(path))
    model: Classifier = package.load_model(Path(path).parents[1])
    return model
