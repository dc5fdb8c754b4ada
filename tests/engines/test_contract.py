"""One contract for the `cpu`, `cuda` and `keras` engines.

`cuda` runs on a GPU if there is one, and otherwise in numba's simulator. The reference is the Keras
model as the `keras` engine trains it, which `test_keras` compares with plain Keras. Without
TensorFlow, `cuda` is compared with `cpu`, with which it shares no kernel, and `cpu` with nothing.
"""

import functools
import importlib.util

import numpy as np
import pytest

from sentiment_search.engines.cuda.launch_config import RNN_BLOCK_CONFIGS
from sentiment_search.engines.devices import Device
from sentiment_search.engines.parity import assert_results_close, create_parity_case
from sentiment_search.errors import EngineError
from sentiment_search.study.trial import Hyperparameters
from tests.engines import scenarios
from tests.engines.gpu_process import has_gpu, start_gpu_process

pytestmark = pytest.mark.xdist_group("engines")

HAS_TENSORFLOW = importlib.util.find_spec("tensorflow") is not None
DEVICES = {"cpu": Device("cpu"), "cuda": Device("cuda", 0), "keras": Device("keras")}
REFERENCE_ENGINE = "keras" if HAS_TENSORFLOW else "cpu"
DROPOUTS = dict.fromkeys(("dropout", "embedding_dropout", "word_dropout"), 0.25)
UNIDIRECTIONAL = {"bidirectional": False}
# In the simulator, layers of up to 4 units use the persistent kernels, and of 5 or 6 the others.
CASES = {
    "lstm": {"units": 3, "clip_norm": 0.01},
    "lstm, wide": {"units": 5, "pooling": "mean", "weight_decay": 0.5} | DROPOUTS | UNIDIRECTIONAL,
    "gru, deep": {"cell": "gru", "units": [6, 3], "pooling": "last", "embedding_rate": 0.1},
    "gru, adversarial": {"cell": "gru", "units": 4, "adversarial": 0.5, "dense_units": 9}
    | DROPOUTS
    | UNIDIRECTIONAL,
    "simple_rnn, frozen": {"cell": "simple_rnn", "units": [4, 5], "embedding_trainable": False}
    | {"adversarial": 0.3, "clip_norm": 0}
    | UNIDIRECTIONAL,
    "tied maxima": {"cell": "simple_rnn", "units": 3} | UNIDIRECTIONAL,
}
MULTICLASS_CASES = ("gru, deep", "tied maxima")


@pytest.fixture(scope="module")
def call_on_gpu():
    with start_gpu_process() as call:
        yield call


@pytest.fixture
def run_scenario(engine_name, request):
    """Return a function that calls `scenario(device, case)` with the device of `engine_name`."""
    if engine_name == "keras" and not HAS_TENSORFLOW:
        pytest.skip("TensorFlow is not installed")
    device = DEVICES[engine_name]
    if engine_name == "cuda":
        return lambda scenario, case: request.getfixturevalue("call_on_gpu")(scenario, device, case)
    return lambda scenario, case: scenario(device, case)


def create_case(name):
    hyperparameters = Hyperparameters(embedding_dim=9, **CASES[name])
    class_count = 3 if name in MULTICLASS_CASES else 2
    case = create_parity_case(hyperparameters, [3, 1, 6, 2], class_count=class_count, step_count=3)
    if name == "tied maxima":  # with zero recurrent weights, equal words have equal outputs
        case.weights[2][:] = case.steps.learning_rates[:] = 0
    return case


@functools.cache
def compute_reference(case_name):
    return scenarios.compute_results(DEVICES[REFERENCE_ENGINE], create_case(case_name))


@pytest.mark.parametrize("case_name", CASES)
@pytest.mark.parametrize("engine_name", ["cpu", "cuda"])
def test_engine_matches_reference(engine_name, run_scenario, case_name):
    if engine_name == REFERENCE_ENGINE:
        pytest.skip("TensorFlow is not installed, so there is no independent reference")
    actual = run_scenario(scenarios.compute_results, create_case(case_name))
    assert_results_close(actual, compute_reference(case_name), 1e-4)


@pytest.mark.parametrize(
    "name", ["logits", "losses", "gradient norms", "gradients", "weight updates"]
)
@pytest.mark.parametrize("factor", [1.01, np.nan])
def test_comparison_detects_error_in_each_result(name, factor):
    expected = compute_reference("lstm")
    actual = expected | {name: [*expected[name][:-1], factor * expected[name][-1]]}
    with pytest.raises(EngineError, match=f"{name}: relative error {factor - 1:.3g} exceeds"):
        assert_results_close(actual, expected, 1e-4)


@pytest.mark.parametrize("engine_name", DEVICES)
def test_resumed_engine_equals_uninterrupted_engine(run_scenario):
    np.testing.assert_equal(*run_scenario(scenarios.resume_last_step, create_case("lstm, wide")))


@pytest.mark.parametrize("engine_name", DEVICES)
def test_divergence_appears_in_first_step_and_progress_is_reported(run_scenario):
    case = create_case("tied maxima")
    losses, gradient_norms, progress_count = run_scenario(scenarios.train_with_nan_weight, case)
    assert not np.isfinite(losses[0] + gradient_norms[0])
    assert progress_count >= 2


def test_cuda_results_are_independent_of_concurrent_trials(call_on_gpu):
    cases = [create_case("lstm"), create_case("tied maxima")]
    if has_gpu():
        lengths = np.random.default_rng(0).integers(1, 400, 32)
        cases = [
            create_parity_case(
                Hyperparameters(cell=cell, units=units, **DROPOUTS), lengths, step_count=20
            )
            for cell in RNN_BLOCK_CONFIGS
            for units in (20, 64, 100, 200) * 2
        ]
    expected = [call_on_gpu(scenarios.compute_results, DEVICES["cuda"], case) for case in cases]
    actual = call_on_gpu(scenarios.compute_results_concurrently, DEVICES["cuda"], cases)
    np.testing.assert_equal(actual, expected)


@pytest.mark.parametrize("cell", RNN_BLOCK_CONFIGS)
@pytest.mark.parametrize("units", [1, 32, 33, 64, 96, 128, 129, 256])
def test_cuda_matches_cpu_engine_at_every_block_size(call_on_gpu, cell, units):
    if not has_gpu():
        pytest.skip("there is no GPU, and these sizes are too large for the simulator")
    options = {"embedding_dim": 70, "dense_units": 65, "adversarial": 0.1, "pooling": "mean"}
    hyperparameters = Hyperparameters(cell=cell, units=[units, 20], **options, **DROPOUTS)
    lengths = np.random.default_rng(0).integers(1, 90, 35)
    case = create_parity_case(hyperparameters, lengths, class_count=3)
    actual = call_on_gpu(scenarios.compute_results, DEVICES["cuda"], case)
    assert_results_close(actual, scenarios.compute_results(DEVICES["cpu"], case), 1e-3)
