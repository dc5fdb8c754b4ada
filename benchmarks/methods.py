"""The best score that each search method has found, by the epochs that it has trained."""

import functools
import tempfile
from pathlib import Path

import numpy as np

import sentiment_search as ss
from benchmarks import smoke
from benchmarks.command import create_executor
from benchmarks.studies import write_study
from sentiment_search import environment
from sentiment_search.design.planning import PlannedTrial
from sentiment_search.engines.devices import Device
from sentiment_search.engines.interface import HostCallbacks
from sentiment_search.events import log_notices
from sentiment_search.search.inputs import Inputs, fetch_inputs
from sentiment_search.study.schema import Study
from sentiment_search.training.trainer import Trainer
from sentiment_search.training.trial_runner import create_initial_weights, create_trainer

_SEEDS = range(1, smoke.choose(5, 3))
_EPOCHS = smoke.choose((45, 90, 180), (2, 4))
_SMOKE_STUDY = """
compare.cell = ["lstm", "gru"]
fixed = { units = 4, embedding_dim = 4, epochs = 3 }
"""
_CONFIGURATIONS = {"random": 20, "bayesian": 20, "hyperband": 50}  # each enough for 180 epochs


def compare_search_methods() -> None:
    """Print each method's best validation accuracy by epoch budget, averaged over the seeds."""
    inputs = fetch_inputs(
        _create_study("random", 1), offline=environment.is_offline(), listener=log_notices
    )
    print(f"| Method | {' | '.join(f'{epochs} epochs' for epochs in _EPOCHS)} |")
    print("|---|" + "--:|" * len(_EPOCHS))
    with create_executor() as executor:
        for method in _CONFIGURATIONS:
            search = functools.partial(_run_search, method, inputs)
            best_scores = 100 * np.array(list(executor.map(search, _SEEDS)))
            standard_errors = best_scores.std(axis=0, ddof=1) / np.sqrt(len(best_scores))
            cells = (
                f"{a:.1f} ± {b:.1f}"
                for a, b in zip(best_scores.mean(axis=0), standard_errors, strict=True)
            )
            print(f"| {method} | {' | '.join(cells)} |")


def _create_study(method: str, seed: int) -> Study:
    space = Path(__file__).with_name("methods.toml").read_text()
    search = f'[search]\nmethod = "{method}"\nconfigurations = {_CONFIGURATIONS[method]}'
    with tempfile.TemporaryDirectory() as directory:
        text = f"seeds = [{seed}]\n{space}\n{search}"
        return ss.load_study(write_study(Path(directory, "methods.toml"), text, _SMOKE_STUDY))


def _run_search(method: str, inputs: Inputs, seed: int) -> list[float]:
    """Run a `method` search serially with no store, and return its best score at each `_EPOCHS`."""
    with environment.suppress_native_stderr():
        from sentiment_search.search.adaptive import AdaptiveSearch

    @functools.cache  # a Hyperband promotion resumes the same trainer
    def get_trainer(number: int | None) -> Trainer:
        trial, data = inputs.build_trial(planned), inputs.get_trial_data(planned.hyperparameters)
        engine = Device("cpu").create_engine(
            trial.hyperparameters, create_initial_weights(trial, data)[0], HostCallbacks()
        )
        return create_trainer(trial, data, engine, HostCallbacks())

    search, scores = AdaptiveSearch(_create_study(method, seed)), list[float]()
    planned: PlannedTrial
    while len(scores) < _EPOCHS[-1] and (trials := search.ask()):
        [planned] = trials
        trainer = get_trainer(planned.number)
        scores += [epoch.val_accuracy for epoch in trainer.run_epochs(planned.stop_after)]
        search.tell(planned, vars(trainer.state.selected.epoch) if trainer.state.selected else {})
    return [max(scores[:epochs]) for epochs in _EPOCHS]
