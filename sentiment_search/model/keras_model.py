"""Builds the Keras model, which is exported and is the reference that every engine must match.

It uses built-in, backend-neutral layers only, so loading it requires only Keras.
"""

from collections.abc import Sequence

import keras
import numpy as np
from keras import layers, ops

from sentiment_search.model.classifier import suppress_mask_warnings
from sentiment_search.study.trial import Hyperparameters

_RNN_CLASSES = {"simple_rnn": layers.SimpleRNN, "lstm": layers.LSTM, "gru": layers.GRU}
_MAX_POOLING_PAD_VALUE = -2.0  # every cell's output lies in [-1, 1]


def build_model(
    hyperparameters: Hyperparameters,
    weights: Sequence[np.ndarray],
    rnn_class: type[layers.RNN] | None = None,
) -> keras.Model:
    """Return a model with `weights` that maps right-padded ids [texts, steps] to logits.

    A binary model has one logit. `rnn_class` overrides the layer class of `hyperparameters.cell`.
    """
    rnn_class = rnn_class or _RNN_CLASSES[hyperparameters.cell]
    ids = keras.Input((None,), dtype="int32", name="ids")
    trainable = hyperparameters.embedding_trainable
    x = layers.Embedding(*weights[0].shape, trainable=trainable, name="embedding")(ids)
    if hyperparameters.embedding_dropout:
        x = layers.Dropout(hyperparameters.embedding_dropout)(x)
    # The mask is explicit, since a recurrent layer does not propagate an implicit one.
    mask = ops.not_equal(ids, 0)
    for layer_number, units in enumerate(hyperparameters.widths, start=1):
        return_sequences = layer_number < hyperparameters.depth or hyperparameters.pooling != "last"
        layer = rnn_class(units, return_sequences=return_sequences)
        if hyperparameters.bidirectional:
            backward_layer = rnn_class(units, return_sequences=return_sequences, go_backwards=True)
            layer = layers.Bidirectional(layer, backward_layer=backward_layer)
        suppress_mask_warnings([layer])
        x = layer(x, mask=mask)
    if hyperparameters.pooling == "mean":
        x = layers.GlobalAveragePooling1D()(x, mask=mask)
    elif hyperparameters.pooling == "max":  # GlobalMaxPooling1D ignores the mask
        x = ops.max(ops.where(ops.expand_dims(mask, -1), x, _MAX_POOLING_PAD_VALUE), axis=1)
    if hyperparameters.dense_units:
        x = layers.Dense(hyperparameters.dense_units, "relu", name="hidden")(x)
    if hyperparameters.dropout:
        x = layers.Dropout(hyperparameters.dropout)(x)
    logits = layers.Dense(len(weights[-1]), name="logits")(x)
    model = keras.Model(ids, logits, name=hyperparameters.cell)
    model.set_weights(weights)
    return model


def get_recurrent_layers(model: keras.Model) -> list[layers.Layer]:
    """Return the RNN and Bidirectional layers of `model`, in order."""
    return [x for x in model.layers if isinstance(x, layers.RNN | layers.Bidirectional)]
