"""Time and memory to read a user's files at the largest documented sizes."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from benchmarks import smoke
from benchmarks.command import COMMAND
from benchmarks.imdb import prepare_dataset, repeat_reviews

_VECTOR_BYTES, _DIMENSION = smoke.choose(5 * 10**9, 10**6), 300


def measure_large_files() -> None:
    """Load 250,000 reviews with one of 10 MB among them, and then 5 GB of vectors."""
    reviews = pd.concat(
        prepare_dataset().read_split(p, ["text", "label"]) for p in ("train", "validation")
    )
    large_table = repeat_reviews(reviews, smoke.choose(10, 3))
    large_table.iloc[1000, 0] = " ".join(reviews["text"])[: 10**7]
    print("| Command | Seconds | Memory of all its processes |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        large_table.to_csv(directory / "many.csv", index=False)
        reviews.to_csv(directory / "few.csv", index=False)
        row_counts = {"few": len(reviews)} | smoke.choose({"many": len(large_table)}, {})
        del large_table
        for study, row_count in row_counts.items():
            _print_row(
                f"`init`, {row_count:,} reviews", directory, "init", study, "--data", f"{study}.csv"
            )
            (directory / f"{study}.toml").write_text(f'data.source = "{study}.csv"\n')
            _print_row(f"`fetch`: load and tokenize {row_count:,}", directory, "fetch", study)
        _print_row("The same again", directory, "fetch", study)
        _write_vectors(directory / "large.vec", prepare_dataset().read_vocabulary("words"))
        (directory / "vectors.toml").write_text(
            'data.source = "few.csv"\nfixed.embedding_init = "large.vec"\n'
        )
        title = f"`fetch`: {_VECTOR_BYTES / 1e9:g} GB of vectors for the {len(reviews):,}"
        _print_row(title, directory, "fetch", "vectors")
        _print_row("The same again", directory, "fetch", "vectors")


def _write_vectors(path: Path, words: list[str]) -> None:
    """Write a word2vec text file to `path`, with `words` evenly spaced among synthetic words."""
    vector_text = " ".join(f"{x:.4f}" for x in np.random.default_rng(0).normal(size=_DIMENSION))
    line_count = _VECTOR_BYTES // len(vector_text)
    word_by_line = dict(zip(range(0, line_count, line_count // len(words)), words, strict=False))
    with path.open("w", encoding="utf-8") as file:
        file.write(f"{line_count} {_DIMENSION}\n")
        file.writelines(
            f"{word_by_line.get(line, f'w{line}')} {vector_text}\n" for line in range(line_count)
        )


def _print_row(title: str, directory: Path, *arguments: str) -> None:
    environment = os.environ | {"SENTIMENT_SEARCH_CACHE": str(directory / "cache")}
    command, start_time, peak_bytes = [sys.executable, *COMMAND, *arguments], time.perf_counter(), 0
    with psutil.Popen(
        command, cwd=directory, env=environment, stdout=subprocess.DEVNULL
    ) as process:
        while process.poll() is None:
            try:
                processes = [process, *process.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in processes))
            except psutil.NoSuchProcess:
                continue
            time.sleep(0.05)
    if process.returncode:
        raise RuntimeError(f"{command} exited with status {process.returncode}.")
    print(f"| {title} | {time.perf_counter() - start_time:.1f} | {peak_bytes / 1e9:.2f} GB |")
