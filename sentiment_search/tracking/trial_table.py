"""Converts trial records into the DataFrame that `analysis` takes, with one row per trial.

Its columns are:

- `trial` (the key), `name`, `seed`, `configuration_key`, `run_id` and `artifact_uri`;
- `planned`, the `PlannedTrial`;
- one per hyperparameter, and `configuration` if the study has named configurations;
- `_FLOAT_COLUMNS` and `_INTEGER_COLUMNS`, the run's metrics, NA where it has none. `val_score`
  and `test_score` are the values of the trial's `metric`;
- `_TAG_COLUMNS`, the run's tags, NA where it has none.
"""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from sentiment_search.tracking import layout
from sentiment_search.tracking.records import TrialRecord

RESULT_METRICS = (
    "val_accuracy",
    "val_loss",
    "parameters",
    "epochs_run",
    "train_seconds",
    "tokens_per_second",
)
_FLOAT_COLUMNS = (
    *RESULT_METRICS,
    "compute_seconds",
    *("val_seconds", "cpu_seconds", "gpu_seconds", "latency_ms", "peak_memory_mb"),
    *("token_coverage", "temperature", "word_coverage"),
    *("val_balanced_accuracy", "val_macro_f1", "val_score", "test_accuracy", "test_score"),
)
_INTEGER_COLUMNS = (
    *("parameters", "recurrent_parameters", "embedding_parameters"),
    *("epochs_run", "best_epoch", "truncated_texts"),
)
_TAG_COLUMNS = (
    *("status", "role", "device", "hardware", "training_path", "error", layout.PRUNED_TAG),
    *layout.INPUT_TAGS,
)


def build_trial_table(
    trials: Iterable[TrialRecord], hyperparameter_columns: list[str]
) -> pd.DataFrame:
    """Return a table with one row for each of `trials`, in their order."""
    dtypes = dict.fromkeys(_FLOAT_COLUMNS, "float64") | dict.fromkeys(_INTEGER_COLUMNS, "Int64")
    columns = ["trial", "name", "seed", *hyperparameter_columns, *dtypes, *_TAG_COLUMNS]
    columns += ["configuration_key", "run_id", "artifact_uri", "planned"]
    return pd.DataFrame([_to_row(trial) for trial in trials], columns=columns).astype(dtypes)


def _to_row(trial: TrialRecord) -> dict[str, Any]:
    planned, units = trial.planned, trial.planned.hyperparameters.units
    return {
        **planned.choices,
        **vars(planned.hyperparameters),
        "units": list(units) if isinstance(units, tuple) else units,  # as in the study file
        **trial.metrics,
        **{name: trial.tags.get(name) for name in _TAG_COLUMNS},
        "trial": trial.key,
        "name": trial.name,
        "seed": planned.seed,
        "val_score": trial.val_score,
        "test_score": trial.test_score,
        "configuration_key": trial.configuration_key,
        "run_id": trial.run_id,
        "artifact_uri": trial.artifact_uri,
        "planned": planned,
    }
