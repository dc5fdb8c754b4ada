"""How memory grows with the trials, and time with the tokens."""

import tempfile
from pathlib import Path

import pandas as pd

from benchmarks import smoke
from benchmarks.command import measure_sweep, use_empty_cache
from benchmarks.imdb import prepare_dataset, repeat_reviews
from benchmarks.studies import SMOKE_MODEL, write_study


def measure_memory() -> None:
    """Print a worker's peak memory over 200 small trials."""
    with tempfile.TemporaryDirectory() as directory:
        study = write_study(
            Path(directory, "memory.toml"),
            f"seeds = {list(range(smoke.choose(50, 1)))}\n"
            'data = { source = "imdb", allow_packaged_copy = true, limit = 200 }\n'
            'compare = { cell = ["lstm", "gru"], depth = [1, 2] }\n'
            "fixed = { units = 32, epochs = 1 }\n",
            SMOKE_MODEL,
        )
        peak_memory_mb = measure_sweep(study, "--workers", "1").trials["peak_memory_mb"]
    for start in smoke.choose((0, 20, 100, 180), (0,)):
        window = peak_memory_mb[start : start + 20]
        print(f"Trials {start + 1} to {start + len(window)}: at most {window.max():.0f} MB.")


def measure_large_dataset() -> None:
    """Print the time and memory of a one-epoch sweep on 25,000 reviews and on 250,000."""
    reviews = pd.concat(
        [
            prepare_dataset().read_split(split, ["text", "label"])
            for split in ("train", "validation")
        ]
    )
    with tempfile.TemporaryDirectory() as directory, use_empty_cache():
        text = 'data.source = "texts.csv"\nfixed = { units = 32, epochs = 1 }\n'
        study = write_study(Path(directory, "scale.toml"), text, SMOKE_MODEL)
        for repeat_count in smoke.choose((1, 10), (2,)):
            repeat_reviews(reviews, repeat_count).to_csv(Path(directory, "texts.csv"), index=False)
            measurement = measure_sweep(study)
            [trial] = measurement.trials.itertuples()
            print(
                f"{repeat_count * len(reviews):,} reviews: {measurement.seconds:.0f} s in all, "
                f"{trial.train_seconds:.1f} s of training at {trial.tokens_per_second:,.0f} tokens "
                f"a second, {trial.peak_memory_mb:.0f} MB."
            )
