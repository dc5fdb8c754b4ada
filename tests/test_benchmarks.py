"""Runs the benchmarks in smoke mode, in one process, and checks what each prints."""

import os
import re
import subprocess
import sys

import pytest
from click.testing import CliRunner

from benchmarks import __main__ as runner
from tests import support

pytestmark = pytest.mark.xdist_group("benchmarks")

# These start a peer or the Keras engine, and together take three minutes even in smoke mode.
SLOW_PARTS = {"steps", "recipe", "peers", "tuner", "commands", "seeds"}
SELECTED_PARTS = [
    part for part in runner.PARTS if part not in SLOW_PARTS or "TESTS_ALL_BENCHMARKS" in os.environ
]

# Lines, or parts of lines, that a part must print. `#` stands for a number.
EXPECTED_OUTPUT = {
    "steps": ["# GFLOP/s on all cores", "Thousands of tokens a second."],
    "small": ["| #% | #% | # |"],
    "recipe": ["Plain Keras, on all cores: # tokens a second.", "Ours, one trial: #, or #"],
    "peers": ["| The faster for each trial | # | # | # |"],
    "gpu": ["Nothing is measured: there is no GPU."],
    "host": ["the host spends # core-seconds on each of 1 trials"],
    "tuner": ["Plain keras-tuner: 1 trials in # s.", "Ours, with warm caches: 1 trials in # s"],
    "quick": ["Empty caches: # s", "At most # MB in a worker", "Its report took # s."],
    "commands": [
        "| `sweep`, with nothing to do | # | # |",
        "| `prune` | # | # |",
        "`predict` takes # s for 400 whole reviews.",
        "| `ui`, to the first response | # s | # s | # |",
    ],
    "seeds": ["| simple_rnn | # ± # | # ± # | # ± # |"],
    "memory": ["Trials 1 to 4: at most # MB."],
    "scale": ["720 reviews: # s in all, # s of training at # tokens a second, # MB."],
    "loading": ["| `fetch`: load and tokenize 360 | # | # GB |", "of vectors for the 360 | # |"],
    "baseline": ["| 5 | 100 | # | # MB | #% |"],
    "report": ["The report of 4 trials: # s."],
    "verdicts": ["| Two seeds | #% | #% | # points |", "The advised seeds settle # of #"],
    "methods": [f"| {name} | # ± # | # ± # |" for name in ("random", "bayesian", "hyperband")],
    "techniques": ["| `averaging` | # ± # |"],
    "privacy": ["| 200 | random | # | # | # ± # |"],
    "predict": ["| The whole command | # s | # s | # |", "without this package | | # s | # |"],
    "workers": ["2 workers with trials of 0.2 s: #% busy."],
    "trials": [
        "4 trials: # a second",
        "results: # s.",
        "A resumed sweep, without registration: # s.",
    ],
    "soak": ["1 kills (", "and no fault."],
}


@pytest.fixture(scope="module")
def smoke_run():
    command = [sys.executable, "-m", "benchmarks", "--smoke", *SELECTED_PARTS]
    return subprocess.run(
        command, cwd=support.ROOT, capture_output=True, encoding="utf-8", timeout=900
    )


@pytest.mark.parametrize("part", SELECTED_PARTS)
def test_part_prints_expected_output(part, smoke_run):
    pattern = rf"^## {part}\n(.*)^Part {part} finished in \d+ s\.$"
    section = re.search(pattern, smoke_run.stdout, re.DOTALL | re.MULTILINE)
    assert section, smoke_run.stderr
    output = section[1]
    assert output.strip()
    assert not re.search(r"\b(nan|inf)\b", output)
    for expected in EXPECTED_OUTPUT.get(part, []):
        assert re.search(r"[+-]?\d[\d,.]*".join(map(re.escape, expected.split("#"))), output)


def test_smoke_run_succeeds_and_prints_disclaimer(smoke_run):
    assert smoke_run.returncode == 0, smoke_run.stderr
    assert "the figures are not measurements" in smoke_run.stdout


def test_failed_part_does_not_stop_later_parts(monkeypatch):
    monkeypatch.setitem(runner.PARTS, "memory", "limits.missing_function")
    monkeypatch.setitem(runner.PARTS, "scale", "smoke.is_enabled")
    result = CliRunner().invoke(runner.main, ["memory", "scale"])
    assert result.exit_code == 1
    assert re.search(r"Part memory failed in .*Part scale finished in", result.stdout, re.DOTALL)
    assert "missing_function" in result.stderr
    assert "Failed parts: memory." in result.stderr
