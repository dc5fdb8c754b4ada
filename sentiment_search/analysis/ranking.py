"""Ranks trials and configurations by their validation scores.

`trials` and `finalists` have a row per trial, with the columns `trial` (key), `name`,
`configuration_key`, `cell`, `status`, `val_score` and `val_loss`. Other columns pass through.
"""

from typing import Any

import numpy as np
import pandas as pd

_MIN_RANK_CORRELATION = 0.3


def rank_trials(trials: pd.DataFrame) -> pd.DataFrame:
    """Sort `trials` by descending `val_score`, then by `val_loss`. Missing scores come last."""
    return trials.sort_values(["val_score", "val_loss", "trial"], ascending=[False, True, True])


def add_configuration_means(trials: pd.DataFrame) -> pd.DataFrame:
    """Add `mean_val_score` and `mean_val_loss` per configuration, including diverged trials."""
    means = trials.groupby("configuration_key")[["val_score", "val_loss"]].transform("mean")
    return trials.join(means.add_prefix("mean_"))


def select_top_configurations(trials: pd.DataFrame, count: int) -> pd.DataFrame:
    """Return the best finished trial of each of the `count` best configurations, best first.

    Configurations are ranked by `mean_val_score`, then `mean_val_loss`. The rows have both columns.
    """
    ranked = rank_trials(add_configuration_means(trials).query("status == 'finished'"))
    ranked = ranked.sort_values(["mean_val_score", "mean_val_loss"], ascending=[False, True])
    return ranked.drop_duplicates("configuration_key")[:count]


def select_candidates(trials: pd.DataFrame, finalists: pd.DataFrame) -> pd.DataFrame:
    """Return the candidates for the winner: `finalists` if any has finished, else `trials`.

    A finalist's score in `trials` is ignored: it is biased, because it selected the finalist.
    """
    return finalists if len(finalists) and (finalists["status"] == "finished").any() else trials


def select_best_per_cell(trials: pd.DataFrame) -> pd.DataFrame:
    """Return the finished trials, on all seeds, of each cell's best configuration."""
    best = select_top_configurations(trials, len(trials)).drop_duplicates("cell")
    is_best = trials["configuration_key"].isin(best["configuration_key"])
    return trials[is_best & (trials["status"] == "finished")]


def tabulate_best_per_cell(trials: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of cells.csv: each cell's best configuration, averaged over its seeds.

    `trials` also needs `test_score`, `recurrent_parameters` and `embedding_parameters`.
    """
    best_trials = select_best_per_cell(trials)
    table = best_trials.groupby("cell", sort=False).agg(
        model=("name", "first"),
        seeds=("test_score", "count"),
        val_score=("val_score", "mean"),
        test_score=("test_score", "mean"),
        test_sd=("test_score", "std"),
        recurrent_parameters=("recurrent_parameters", "first"),
        embedding_parameters=("embedding_parameters", "first"),
    )
    table["model"] = strip_seed_suffix(table["model"])
    return table.sort_values("val_score", ascending=False).reset_index()


def tabulate_finalists(trials: pd.DataFrame, finalists: pd.DataFrame) -> pd.DataFrame:
    """Return each `finalist`'s mean `search_score` and `fresh_score`, and its number of `seeds`."""
    ranked = select_top_configurations(finalists, len(finalists)).set_index("configuration_key")
    table = {
        "finalist": strip_seed_suffix(ranked["name"]).str.removesuffix("-finalist"),
        "search_score": trials.groupby("configuration_key")["val_score"].mean(),
        "fresh_score": ranked["mean_val_score"],
        "seeds": finalists.groupby("configuration_key")["val_score"].count(),
    }
    return pd.DataFrame(table, index=ranked.index).reset_index(drop=True)


def compute_trend(trials: pd.DataFrame, hyperparameter: str) -> tuple[int, Any]:
    """Return the sign of `hyperparameter`'s rank correlation with `val_score`, and its best level.

    The sign is 0 if the correlation is weak or the hyperparameter is categorical.
    """
    ranks, values = trials["val_score"].rank(), trials[hyperparameter]
    best_level = ranks.groupby(values).mean().idxmax()
    if isinstance(best_level, str | bool | np.bool_):
        return 0, best_level
    correlation = ranks.corr(values.rank())
    return int(np.sign(correlation)) if abs(correlation) >= _MIN_RANK_CORRELATION else 0, best_level


def strip_seed_suffix(names: pd.Series) -> pd.Series:
    """Turn trial `names` such as `gru-bi-s1` into configuration names such as `gru-bi`."""
    return names.str.replace(r"-s\d+$", "", regex=True)
