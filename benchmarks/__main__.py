"""Runs the benchmarks, and prints their figures as Markdown."""

import importlib
import platform
import sys
import time
import traceback

import click

from benchmarks import in_process, smoke
from sentiment_search.execution.capacity import get_core_count

# By module and function, so that a part loads only the libraries that it needs.
PARTS = {
    "steps": "steps.compare_with_peers",
    "small": "steps.measure_small_shapes",
    "recipe": "steps.compare_with_plain_keras",
    "peers": "peers.compare_sweep_with_peers",
    "gpu": "gpu.compare_with_cudnn",
    "host": "host.measure_host_time",
    "tuner": "sweeps.compare_with_plain_tuner",
    "quick": "sweeps.measure_quick_study",
    "commands": "interfaces.measure_commands",
    "seeds": "sweeps.compare_engine_accuracy",
    "memory": "limits.measure_memory",
    "scale": "limits.measure_large_dataset",
    "loading": "loading.measure_large_files",
    "baseline": "baseline.measure_many_classes",
    "report": "reports.measure_large_report",
    "verdicts": "simulation.measure_verdicts",
    "methods": "methods.compare_search_methods",
    "techniques": "sweeps.compare_techniques",
    "privacy": "privacy.measure_filter_cost",
    "predict": "predictions.compare_with_plain_keras",
    "workers": "coordinator.measure_utilization",
    "trials": "coordinator.measure_recording_rate",
    "soak": "soak.soak_sweeps",
}


@click.command()
@click.option("--smoke", "is_smoke", is_flag=True, help="Use tiny sizes and synthetic data.")
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
def main(parts: tuple[str, ...], is_smoke: bool) -> None:
    """Run the named parts, or all of them. The exit status is 1 if any part fails."""
    sys.stdout.reconfigure(line_buffering=True)
    if is_smoke:
        smoke.enable()
        in_process.inline_helper_tasks()
        print("Smoke run on synthetic data: the figures are not measurements.")
    print(f"{get_core_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    if failed_parts := [part for part in parts or PARTS if not _run_part(part)]:
        raise click.ClickException(f"Failed parts: {', '.join(failed_parts)}.")


def _run_part(part: str) -> bool:
    """Run the benchmark named `part`, print its duration, and return whether it succeeded."""
    print(f"\n## {part}\n")
    module, function = PARTS[part].split(".")
    start_time, succeeded = time.perf_counter(), True
    try:
        getattr(importlib.import_module(f"benchmarks.{module}"), function)()
    except Exception:
        traceback.print_exc()
        succeeded = False
    outcome = "finished" if succeeded else "failed"
    print(f"\nPart {part} {outcome} in {time.perf_counter() - start_time:.0f} s.")
    return succeeded


if __name__ == "__main__":
    main()
