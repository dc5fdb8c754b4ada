"""The cache entry of the linear baseline, which the champion is compared with."""

import json
from dataclasses import dataclass
from pathlib import Path

from sentiment_search.data.cache import ensure_cache_entry, is_cache_complete
from sentiment_search.data.dataset import Dataset
from sentiment_search.events import Listener, log_notices
from sentiment_search.study.trial import Metric, get_baseline_kind

_SCORES_FILE = "scores.json"


@dataclass(frozen=True)
class LinearBaseline:
    """The baseline for `dataset`: the linear model with the best validation score on `metric`."""

    dataset: Dataset
    tokenizer_name: str
    """The name of the tokenizer rule."""
    metric: Metric
    refit: bool
    """Whether the model is refitted on the training and validation splits before testing."""

    @property
    def kind(self) -> str:
        """A string that identifies the combination of `metric` and `refit`."""
        return get_baseline_kind(self.metric, refit=self.refit)

    @property
    def directory(self) -> Path:
        """The cache directory of the baseline's scores and predictions."""
        return self.dataset.directory / self.tokenizer_name / f"baseline-{self.kind}"

    @property
    def is_cached(self) -> bool:
        """Whether `directory` holds a complete cache entry."""
        return is_cache_complete(self.directory)

    def prepare_cache(self, listener: Listener = log_notices) -> None:
        """Train and evaluate the baseline unless it is cached, reporting progress to `listener`."""

        def write_cache(directory: Path) -> None:
            # Imported lazily: the module loads scikit-learn and compiles a solver.
            from sentiment_search.training.baseline_training import train_baseline

            results = train_baseline(
                self.dataset,
                self.tokenizer_name,
                self.metric,
                directory,
                listener,
                refit=self.refit,
            )
            (directory / _SCORES_FILE).write_text(json.dumps(results))

        ensure_cache_entry(self.directory, write_cache)

    def load_results(self) -> tuple[dict[str, float], str]:
        """Return the cached metrics, and a description of the selected model's features."""
        metrics = json.loads((self.directory / _SCORES_FILE).read_bytes())
        features = metrics.pop("features")
        return metrics, features
