"""Whole sweeps, from the command to the registered champion."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from scipy import stats

import sentiment_search as ss
from benchmarks.command import measure_sweep, time_command, use_empty_cache
from benchmarks.studies import SMOKE_MODEL, write_study
from sentiment_search.execution.capacity import get_core_count

_BENCHMARKS_DIRECTORY = Path(__file__).parent


@contextlib.contextmanager
def _copy_study(path: Path, smoke_text: str) -> Iterator[Path]:
    """Yield a copy of a study file, in a temporary working directory."""
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        yield write_study(Path(directory, path.name), path.read_text(), smoke_text)


def compare_with_plain_tuner() -> None:
    """Time the same trials in a sweep, with empty and warm caches, and in a keras-tuner script."""
    smoke_text = """
        compare = { cell = ["simple_rnn"], bidirectional = [false] }
        search.baseline = false
        [fixed]
        units = 4
        vocab_size = 100
        embedding_dim = 4
        learning_rate = 3e-3
        batch_size = 64
        epochs = 1
    """
    with (
        use_empty_cache() as cache,
        _copy_study(_BENCHMARKS_DIRECTORY / "tuner.toml", smoke_text) as study,
    ):
        cold, warm = measure_sweep(study), measure_sweep(study)
        [texts] = cache.glob("data/*/train.parquet")
        plain_seconds, output = time_command(
            _BENCHMARKS_DIRECTORY / "plain_tuner.py", study, texts.parent, ".", cwd="."
        )
    print(f"Plain keras-tuner: {output.split()[-1]} trials in {plain_seconds:.0f} s.")
    for cache_state, our_sweep in (("empty", cold), ("warm", warm)):
        print(
            f"Ours, with {cache_state} caches: {len(our_sweep.trials)} trials in "
            f"{our_sweep.seconds:.0f} s, "
            f"{plain_seconds / our_sweep.seconds:.1f} times as fast."
        )


def measure_quick_study() -> None:
    """Run the quick study from empty caches."""
    smoke_text = f"""{SMOKE_MODEL}
        compare.cell = ["lstm", "gru"]
        champion = {{ trials = 1, recipe.units = 4, tune.dropout = [0.1, 0.2] }}
    """
    with (
        use_empty_cache(),
        _copy_study(_BENCHMARKS_DIRECTORY.parent / "experiments/quick.toml", smoke_text) as study,
    ):
        measurement = measure_sweep(study, report=True)
    training_seconds, test_seconds = (
        measurement.trials[["cpu_seconds", "test_cpu_seconds"]].sum() / get_core_count()
    )
    print(
        f"Empty caches: {measurement.seconds:.0f} s, of which "
        f"{1 - training_seconds / measurement.seconds:.1%} outside training and validation, "
        f"{test_seconds / measurement.seconds:.1%} being test scores. "
        f"At most {measurement.trials['peak_memory_mb'].max():.0f} MB in a worker. "
        f"Its report took {measurement.report_seconds:.1f} s."
    )
    print(measurement.output)


def compare_engine_accuracy() -> None:
    """Train the same seeds on the CPU engine and on the Keras engine."""
    smoke_text = f'{SMOKE_MODEL}seeds = [1, 2]\ncompare.cell = ["simple_rnn"]'
    with _copy_study(_BENCHMARKS_DIRECTORY / "seeds.toml", smoke_text) as study:
        cpu_scores, keras_scores = (
            100 * measure_sweep(study, *options).trials.set_index(["cell", "seed"])["val_accuracy"]
            for options in (["--device", "cpu"], ["--device", "cpu", "--stock"])
        )
    print("| Cell | CPU engine | Keras engine | Difference, 95% interval |\n|---|--:|--:|--:|")
    for cell in cpu_scores.index.unique("cell"):
        columns = cpu_scores[cell], keras_scores[cell]
        scores = (f"{column.mean():.1f} ± {column.std():.1f}" for column in columns)
        differences = cpu_scores[cell] - keras_scores[cell]
        margin = stats.t.ppf(0.975, len(differences) - 1) * differences.sem()
        print(f"| {cell} | {' | '.join(scores)} | {differences.mean():+.2f} ± {margin:.2f} |")


def compare_techniques() -> None:
    """Add one technique at a time to a small model."""
    smoke_text = f"""{SMOKE_MODEL}
        seeds = [1, 2]
        configuration = [{{ name = "none" }}, {{ name = "averaging", averaging = 0.5 }}]
    """
    with _copy_study(_BENCHMARKS_DIRECTORY / "techniques.toml", smoke_text) as path:
        ss.sweep(study := ss.load_study(path))
        print("| Technique | Points of validation accuracy | Verdict |\n|---|--:|---|")
        for row in ss.effects(study).itertuples():
            margin = 100 * (row.high - row.low) / 2
            print(f"| `{row.level}` | {100 * row.effect:+.1f} ± {margin:.1f} | {row.finding} |")
