"""A whole sweep on the CPU, against only its training steps in PyTorch and XLA-compiled Keras."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import sentiment_search as ss
from benchmarks import implementations, smoke
from benchmarks.command import measure_sweep
from benchmarks.imdb import prepare_dataset
from benchmarks.implementations import Batch
from benchmarks.studies import write_study
from benchmarks.timing import PinnedProcessPool
from sentiment_search.design.planning import plan_trials
from sentiment_search.execution.capacity import get_core_count
from sentiment_search.study.trial import Hyperparameters

_STUDY = Path(__file__).with_name("peers.toml")
_SMOKE_STUDY = 'compare = { cell = ["simple_rnn", "gru"], units = [4] }'
_STRATUM_COUNT = smoke.choose(3, 1)  # XLA compiles once for each


def compare_sweep_with_peers() -> None:
    """Time a whole sweep, with start-up, validation and recording, and compare it with the peers.

    The peers are charged only for training steps, on all cores with no idle time: no start-up,
    compilation, batching, validation or recording.
    """
    import sentiment_search.engines.cpu.engine  # noqa: F401  (fills the kernel cache)

    prepare_dataset()
    with tempfile.TemporaryDirectory() as directory:
        study = write_study(Path(directory, _STUDY.name), _STUDY.read_text(), _SMOKE_STUDY)
        trials = [planned.hyperparameters for planned in plan_trials(ss.load_study(study))]
        result = measure_sweep(study, "--device", "cpu")
    recorded = result.trials.set_index(["cell", "units"])["cpu_seconds"]
    keys = [(settings.cell, str(settings.units)) for settings in trials]
    peers = pd.DataFrame(
        {
            name: _estimate_core_seconds(peer, trials)
            for name, peer in implementations.select_peers().items()
        }
    )

    print(f"| Cell | Units | Ours | {' | '.join(peers)} | Ratio |")
    print("|---" + "|--:" * (3 + len(peers.columns)) + "|")
    for key, seconds in zip(keys, peers.to_numpy(), strict=True):
        columns = [*key, *(f"{value:.0f}" for value in (recorded[key], *seconds))]
        print(f"| {' | '.join(columns)} | {min(seconds) / recorded[key]:.2f} |")
    print(
        "\nCore-seconds: ours with validation, the peers' without. Our whole sweep takes "
        f"{result.recorded_seconds:.0f} s to the last recorded trial, and {result.seconds:.0f} s "
        "to the registered champion.\n"
    )
    print("| Peer | Seconds | Ratio, last trial | Ratio, champion |\n|---|--:|--:|--:|")
    peers["The faster for each trial"] = peers.min(axis=1)
    for name, total in (peers.sum() / get_core_count()).items():
        ratios = f"{total / result.recorded_seconds:.2f} | {total / result.seconds:.2f}"
        print(f"| {name} | {total:.0f} | {ratios} |")


def _estimate_core_seconds(
    peer: Callable[..., implementations.Step], trials: list[Hyperparameters]
) -> list[float]:
    """Time `peer` on a sample of batches of each of `trials`, and extrapolate to all epochs."""
    estimates = []
    with PinnedProcessPool(get_core_count(), peer=True) as processes:
        for settings in trials:
            sample, rounds_per_epoch = _sample_batches(settings)
            rate = processes.measure_rounds_per_second(peer, settings, sample) / get_core_count()
            estimates.append(settings.epochs * rounds_per_epoch / rate)
    return estimates


def _sample_batches(settings: Hyperparameters) -> tuple[list[Batch], float]:
    """Return an epoch's most typical batch in each stratum of size, and the epoch's relative size.

    Sizes count padding, which the peers compute on.
    """
    examples = prepare_dataset().load_examples("train", settings)
    batches = list(
        examples.iterate_training_batches(settings.batch_size, settings.batching, seed=1, epoch=1)
    )
    sizes = np.array([len(rows) * examples.lengths[rows].max() for rows in batches])
    indices = [
        stratum[abs(sizes[stratum] - sizes[stratum].mean()).argmin()]
        for stratum in np.array_split(sizes.argsort(), _STRATUM_COUNT)
    ]
    sample = [
        (examples.build_padded_batch(batches[i]), examples.labels[batches[i]]) for i in indices
    ]
    return sample, sizes.sum() / sizes[indices].sum()
