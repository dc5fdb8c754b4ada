"""The contract tests' scenarios. The GPU subprocess must import them, so this is no test module."""

import contextlib
import dataclasses
import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from sentiment_search.engines.interface import HostCallbacks


def get_engine_factory(device):
    """Return `device`'s engine factory, without the `cuda` engine's own parity check."""
    if device.engine != "cuda":
        return device.create_engine
    from sentiment_search.engines.cuda.runtime import create_engine  # only in the GPU subprocess

    return functools.partial(create_engine, device.gpu_index)


def compute_results(device, case):
    return case.compute_results(get_engine_factory(device), HostCallbacks())


def compute_results_concurrently(device, cases):
    with ThreadPoolExecutor(len(cases)) as executor:
        return list(executor.map(lambda case: compute_results(device, case), cases))


def resume_last_step(device, case):
    """Return the last step's results in a resumed engine, and in an uninterrupted one."""

    def create_engine():
        engine = get_engine_factory(device)(case.hyperparameters, case.weights, HostCallbacks())
        return contextlib.closing(engine)

    def train_last_step(engine):
        losses = engine.train_steps(case.steps[-1:]).losses
        return losses, engine.get_weights(), vars(engine.get_optimizer_state())

    with create_engine() as uninterrupted, create_engine() as resumed:
        uninterrupted.train_steps(case.steps[:-1])
        resumed.set_weights(uninterrupted.get_weights())
        resumed.set_optimizer_state(uninterrupted.get_optimizer_state())
        return train_last_step(resumed), train_last_step(uninterrupted)


def train_with_nan_weight(device, case):
    """Return the losses, the gradient norms, and the number of `on_progress` calls."""
    weights, progress_calls = [array.copy() for array in case.weights], []
    weights[2][0, 0] = np.nan
    host = HostCallbacks(on_progress=lambda: progress_calls.append(1))
    case = dataclasses.replace(case, weights=weights)
    results = case.compute_results(get_engine_factory(device), host)
    return results["losses"][0], results["gradient norms"][0], len(progress_calls)
