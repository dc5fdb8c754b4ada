"""Tests the CPU kernels on many shapes against the Keras model's gradients."""

import itertools
import os
import pickle
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from sentiment_search.engines.cpu.adam import LazyAdam
from sentiment_search.engines.cpu.engine import CpuEngine
from sentiment_search.engines.cpu.simd import LANES
from sentiment_search.engines.interface import BETA_1, HostCallbacks
from sentiment_search.engines.keras import compute_cross_entropy
from sentiment_search.engines.parity import create_parity_case
from sentiment_search.environment import get_cache_directory
from sentiment_search.model.keras_model import build_model
from sentiment_search.study.trial import Hyperparameters
from tests import support

CELLS = ("simple_rnn", "lstm", "gru")


def assert_close(actual, expected):
    """Assert that the error is at most 1e-4 of the largest absolute entry of `expected`."""
    expected = np.asarray(tf.convert_to_tensor(expected))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * abs(expected).max())


def create_one_step_case(lengths, class_count=2, **options):
    """Return a case without clipping, so that Adam's momentum is proportional to the gradient."""
    hyperparameters = Hyperparameters(clip_norm=0, **options)
    return create_parity_case(hyperparameters, lengths, class_count=class_count, step_count=1)


def assert_matches_keras(case, actual):
    model, examples = build_model(case.hyperparameters, case.weights), case.steps.examples
    with tf.GradientTape() as tape:
        logits = model(examples.build_padded_batch(np.arange(len(examples.labels))))
        loss = tf.reduce_mean(compute_cross_entropy(case.steps.targets, logits))
    assert_close(actual["logits"][0], logits)
    assert_close(actual["losses"][0], loss)
    for momentum, expected in zip(
        actual["gradients"], tape.gradient(loss, model.weights), strict=True
    ):
        assert_close(momentum / (1 - BETA_1), expected)


@pytest.mark.parametrize(
    ("cell", "pooling"), list(itertools.product(CELLS, ("last", "max", "mean")))
)
@settings(max_examples=6)
@given(
    bidirectional=st.booleans(),
    units=st.lists(st.sampled_from([3, 1, 7, 16, 17, 33]), min_size=1, max_size=3),
    embedding_dim=st.integers(2, 35),
    dense_units=st.sampled_from([0, 5]),
    class_count=st.integers(2, 4),
    lengths=st.lists(st.integers(1, 8), min_size=1, max_size=36),
)
def test_logits_loss_and_gradients_match_keras(cell, pooling, lengths, class_count, **shape):
    case = create_one_step_case(lengths, class_count, cell=cell, pooling=pooling, **shape)
    assert_matches_keras(case, case.compute_results(CpuEngine, HostCallbacks()))


@pytest.mark.parametrize("cell", CELLS)
def test_long_ragged_texts_and_wide_layers_match_keras(cell):
    case = create_one_step_case([1, 2, 37, 90] * 5, cell=cell, units=[128, 40], pooling="mean")
    assert_matches_keras(case, case.compute_results(CpuEngine, HostCallbacks()))


def test_lazy_adam_matches_keras_adam_on_sparse_gradients():
    generator = np.random.default_rng(0)
    weights, variable = np.zeros((4, LANES), np.float32), keras.Variable(np.zeros((4, LANES), "f"))
    lazy_adam, keras_adam = LazyAdam(weights), keras.optimizers.Adam(0.01)
    keras_adam.build([variable])
    apply_keras_step = tf.function(lambda gradient: keras_adam.apply([gradient], [variable]))
    magnitudes = np.logspace(-9, 0, LANES)  # on both sides of epsilon
    update_intervals = np.array([1, 7, 90, 600])  # of each row
    for step in range(1100):
        rows = np.flatnonzero(step % update_intervals == 0).astype(np.int32)
        gradient = np.zeros_like(weights)
        gradient[rows] = generator.normal(1, 1, (len(rows), LANES)) * magnitudes
        lazy_adam.apply_deferred_steps(rows)
        lazy_adam.apply_gradient(rows, gradient[rows], 1.0, 0.01)
        apply_keras_step(gradient)
    lazy_adam.apply_deferred_steps(lazy_adam.all_rows)
    np.testing.assert_allclose(weights, variable.numpy(), rtol=1e-4, atol=1e-6)


def test_thread_count_does_not_change_results():
    hyperparameters = Hyperparameters(units=[9, 5], dropout=0.2, embedding_dropout=0.2)
    case = create_parity_case(hyperparameters, [9, 1, 4, 30] * 20, step_count=6)
    host = HostCallbacks(get_thread_count=itertools.cycle([2, 3, 8, 1, 5]).__next__)
    np.testing.assert_equal(
        case.compute_results(CpuEngine, host), case.compute_results(CpuEngine, HostCallbacks())
    )


@pytest.mark.parametrize("cell", CELLS)
def test_nan_in_the_workspace_does_not_affect_later_steps(cell):
    hyperparameters = Hyperparameters(cell=cell, units=[30, 5], dense_units=3)
    case = create_parity_case(hyperparameters, [9, 1, 4, 30] * 3)
    engine = CpuEngine(hyperparameters, case.weights, HostCallbacks())
    initial_state = engine.get_optimizer_state()
    engine.set_weights([np.full_like(array, np.nan) for array in case.weights])
    assert np.isnan(engine.train_steps(case.steps).losses).all()
    engine.set_weights(case.weights)
    engine.set_optimizer_state(initial_state)
    np.testing.assert_equal(
        case.compute_results(lambda *_: engine, HostCallbacks()),
        case.compute_results(CpuEngine, HostCallbacks()),
    )


def test_out_of_range_ids_and_empty_texts_are_rejected():
    case = create_parity_case(Hyperparameters(units=2), [1])
    engine = CpuEngine(case.hyperparameters, case.weights, HostCallbacks())
    for ids in ([[len(case.weights[0])]], [[-1]], [[1], [0]]):
        with pytest.raises(ValueError, match="every id must be in"):
            engine.predict_on_batch(np.array(ids, np.int32))


def test_second_process_loads_kernels_from_the_cache():
    script = (
        "from sentiment_search.engines.cpu import engine, recurrence as r\n"
        "print([(len(k.stats.cache_hits), len(k.stats.cache_misses)) for k in"
        " (r.rnn_forward, r.rnn_backward, engine.gather_rows)])"
    )
    assert support.run_python("-c", script).stdout.strip() == "[(1, 0), (1, 0), (1, 0)]"


def test_truncated_kernel_cache_is_recompiled(tmp_path):
    script = "from sentiment_search.engines.cpu import packing"
    environment = os.environ | {"SENTIMENT_SEARCH_CACHE": str(tmp_path)}
    shutil.copytree(get_cache_directory() / "kernels", tmp_path / "kernels")
    for path in tmp_path.rglob("packing.*.nbc"):
        os.truncate(path, 100)
    process = support.run_python("-c", script, env=environment)
    assert process.returncode == 0, process.stderr
    assert min(path.stat().st_size for path in tmp_path.rglob("packing.*.nbc")) > 100


@pytest.mark.parametrize(
    ("features", "tile_shape"),
    # LLVM's baseline CPU has no AVX or FMA. Enabling and then disabling AVX-512 selects its tiles.
    [("-avx,-sse3", "6 1"), ("+avx512f,-avx512f,-avx,-sse3", "8 3")],
)
def test_both_tile_shapes_match_keras_on_a_cpu_without_avx(features, tile_shape):
    target = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features}
    cases = [create_one_step_case([1, 4, 7] * 6, cell=cell, units=[33, 5]) for cell in CELLS]
    Path("cases.pickle").write_bytes(pickle.dumps(cases))
    script = """
import pathlib, pickle
from sentiment_search.engines.cpu import engine, matmul
from sentiment_search.engines.interface import HostCallbacks
cases = pickle.loads(pathlib.Path("cases.pickle").read_bytes())
results = [case.compute_results(engine.CpuEngine, HostCallbacks()) for case in cases]
pathlib.Path("results.pickle").write_bytes(pickle.dumps(results))
print(matmul.TILE_ROWS, matmul.TILE_PANELS)
"""
    process = support.run_python("-c", script, env=os.environ | target)
    assert process.stdout.strip() == tile_shape, process.stderr
    for case, actual in zip(cases, pickle.loads(Path("results.pickle").read_bytes()), strict=True):
        assert_matches_keras(case, actual)
