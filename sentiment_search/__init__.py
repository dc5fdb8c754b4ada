"""Compares recurrent text classifiers, and registers the best one in MLflow."""

from typing import TYPE_CHECKING, Any

from sentiment_search.api import (
    effects,
    evaluate,
    export,
    fetch,
    init,
    load_best,
    load_model,
    load_study,
    load_texts,
    load_trial,
    plan,
    promote,
    prune,
    results,
    summary,
    sweep,
    write_report,
)
from sentiment_search.environment import configure_libraries, suppress_native_stderr
from sentiment_search.errors import UserError

if TYPE_CHECKING:
    from sentiment_search.search.hypermodel import HyperModel

configure_libraries()

__all__ = [
    "HyperModel",
    "UserError",
    "effects",
    "evaluate",
    "export",
    "fetch",
    "init",
    "load_best",
    "load_model",
    "load_study",
    "load_texts",
    "load_trial",
    "plan",
    "promote",
    "prune",
    "results",
    "summary",
    "sweep",
    "write_report",
]


def __getattr__(name: str) -> Any:
    """Import `HyperModel` on first access, because it imports TensorFlow."""
    if name != "HyperModel":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with suppress_native_stderr():
        from sentiment_search.search.hypermodel import HyperModel
    return HyperModel
