import keras
import numpy as np
import pytest
from keras.src.saving import serialization_lib
from scipy import stats

from sentiment_search.model.classifier import load_keras_model
from sentiment_search.model.forward import compute_logits
from sentiment_search.model.keras_model import build_model, get_recurrent_layers
from sentiment_search.model.weights import build_layer_specs, initialize_weights
from sentiment_search.model.weights_file import WEIGHTS_FILE, read_weights, write_weights
from sentiment_search.study.trial import Hyperparameters


def build_small_model(seed=1, class_count=2, embedding_matrix=None, **options):
    hyperparameters = Hyperparameters(**{"units": 4, "embedding_dim": 3} | options)
    weights = initialize_weights(
        hyperparameters,
        vocabulary_size=9,
        class_count=class_count,
        seed=seed,
        embedding_matrix=embedding_matrix,
    )
    return build_model(hyperparameters, weights)


@pytest.mark.parametrize("pooling", ["last", "max", "mean"])
@pytest.mark.parametrize("bidirectional", [False, True])
def test_padding_does_not_change_the_logits(pooling, bidirectional):
    model = build_small_model(pooling=pooling, bidirectional=bidirectional, depth=2)
    model.set_weights([weights + 0.3 for weights in model.get_weights()])
    np.testing.assert_allclose(
        model(np.array([[2, 5, 0, 0, 0]])), model(np.array([[2, 5]])), rtol=1e-5
    )


@pytest.mark.parametrize(
    ("class_count", "options"),
    [
        (2, {"cell": "simple_rnn", "bidirectional": False, "depth": 2, "pooling": "last"}),
        (3, {"cell": "lstm", "units": [4, 3], "pooling": "last", "dense_units": 5}),
        (2, {"cell": "lstm", "bidirectional": False, "pooling": "mean", "dropout": 0.5}),
        (4, {"cell": "gru", "depth": 2, "pooling": "max"}),
    ],
)
def test_numpy_logits_match_keras(class_count, options):
    hyperparameters = Hyperparameters(**{"units": 4, "embedding_dim": 3} | options)
    generator = np.random.default_rng(0)
    weights = [
        generator.normal(0, 0.5, array.shape).astype(np.float32)
        for array in initialize_weights(
            hyperparameters, vocabulary_size=9, class_count=class_count, seed=1
        )
    ]
    ids = np.array([2, 8, 1, 5, 2])
    [expected] = build_model(hyperparameters, weights)(ids[None])
    np.testing.assert_allclose(compute_logits(hyperparameters, weights, ids), expected, atol=1e-5)


def test_model_layers_follow_the_hyperparameters():
    model = build_small_model(cell="gru", units=[6, 4], dense_units=7, dropout=0.5, class_count=5)
    forward_layers = [layer.forward_layer for layer in get_recurrent_layers(model)]
    assert [type(layer) for layer in forward_layers] == [keras.layers.GRU] * 2
    assert [layer.units for layer in forward_layers] == [6, 4]
    hidden, dropout, logits = model.layers[-3:]
    assert (hidden.units, dropout.rate, logits.units) == (7, 0.5, 5)


def test_embedding_matrix_initializes_a_frozen_embedding():
    embedding_matrix = np.arange(27, dtype=np.float32).reshape(9, 3)
    [frozen] = build_small_model(
        embedding_matrix=embedding_matrix, embedding_trainable=False
    ).non_trainable_weights
    np.testing.assert_array_equal(frozen.numpy(), embedding_matrix)


def test_seed_determines_the_weights_and_directions_differ():
    first, same_seed, other_seed = (build_small_model(seed).get_weights() for seed in (0, 0, 1))
    assert all(np.array_equal(a, b) for a, b in zip(first, same_seed, strict=True))
    assert not np.array_equal(first[0], other_seed[0])
    assert not np.array_equal(first[1], first[4])


@pytest.mark.parametrize(
    "options",
    [
        {"cell": "simple_rnn", "bidirectional": False, "depth": 2, "embedding_trainable": False},
        {"cell": "lstm", "bidirectional": False, "dense_units": 5, "dropout": 0.1},
        {"cell": "gru", "units": [4, 3, 2], "pooling": "mean"},
    ],
)
def test_weights_file_round_trips_with_keras(options, tmp_path):
    hyperparameters, source_model = Hyperparameters(**options), build_small_model(seed=2, **options)
    write_weights(tmp_path, hyperparameters, source_model.get_weights())
    (loaded := build_small_model(**options)).load_weights(tmp_path / WEIGHTS_FILE)
    np.testing.assert_equal(loaded.get_weights(), source_model.get_weights())
    np.testing.assert_equal(read_weights(tmp_path, hyperparameters), source_model.get_weights())

    (tmp_path / WEIGHTS_FILE).unlink()
    (model := build_small_model(**options)).save(tmp_path / "model.keras")
    np.testing.assert_equal(read_weights(tmp_path, hyperparameters), model.get_weights())


@pytest.mark.filterwarnings("ignore:.*destroy the mask")
@pytest.mark.parametrize("cell", ["simple_rnn", "lstm", "gru"])
def test_initial_weights_follow_the_keras_initializers(cell):
    hyperparameters = Hyperparameters(cell=cell, units=40, embedding_dim=30, dense_units=50)
    actual = initialize_weights(hyperparameters, vocabulary_size=100, class_count=20, seed=1)
    model = build_model(hyperparameters, actual)
    keras.utils.set_random_seed(1)
    expected = keras.Model.from_config(model.get_config()).get_weights()
    for actual_array, expected_array in zip(actual, expected, strict=True):
        if set(np.unique(expected_array)) <= {0, 1}:
            np.testing.assert_array_equal(actual_array, expected_array)
        else:
            assert stats.ks_2samp(actual_array.ravel(), expected_array.ravel()).pvalue > 1e-3
    np.testing.assert_allclose(actual[2] @ actual[2].T, np.eye(40), atol=1e-5)
    layers = build_layer_specs(hyperparameters, vocabulary_size=100, class_count=20)
    assert sum(layer.parameter_count for layer in layers) == model.count_params()


@pytest.mark.filterwarnings("ignore:.*destroy the mask")
def test_saved_model_loads_despite_reused_object_ids(tmp_path, monkeypatch):
    model = build_small_model()
    model.save(tmp_path / "model.keras")

    def get_reused_id(value):
        return 1 if isinstance(value, keras.Initializer) else id(value)

    monkeypatch.setattr(serialization_lib, "id", get_reused_id, raising=False)
    corrupted = keras.saving.load_model(tmp_path / "model.keras")
    actual = load_keras_model(tmp_path / "model.keras")

    def get_bias_initializer_type(loaded):
        [layer] = get_recurrent_layers(loaded)
        return type(layer.forward_layer.cell.bias_initializer)

    assert get_bias_initializer_type(corrupted) is not keras.initializers.Zeros
    assert get_bias_initializer_type(actual) is keras.initializers.Zeros
    np.testing.assert_equal(actual.get_weights(), model.get_weights())
