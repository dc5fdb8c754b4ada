"""Typed records of a stored trial, dataset and linear baseline."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self, cast

from sentiment_search.design.planning import PlannedTrial
from sentiment_search.study.trial import Status
from sentiment_search.tracking import layout
from sentiment_search.tracking.reader import RunRecord


@dataclass(frozen=True, kw_only=True)
class TrialRecord:
    """A trial that has ended, with the results of its newest run."""

    key: str
    name: str
    configuration_key: str
    planned: PlannedTrial
    run_id: str
    artifact_uri: str
    status: Status
    metrics: Mapping[str, float]
    tags: Mapping[str, str]

    @classmethod
    def from_run(cls, run: RunRecord, plan_entry: Mapping[str, Any] | None = None) -> Self:
        """Parse an ended `run`. `plan_entry` overrides its stored plan, whose name may be older."""
        plan_entry = plan_entry or json.loads(run.tags[layout.PLANNED_TAG])
        return cls(
            key=run.tags["trial"],
            name=plan_entry["name"],
            configuration_key=run.tags["configuration_key"],
            planned=PlannedTrial.from_json(plan_entry),
            run_id=run.id,
            artifact_uri=run.artifact_uri,
            status=cast(Status, run.tags["status"]),
            metrics=layout.normalize_test_metric_names(run.metrics),
            tags=run.tags,
        )

    @property
    def val_score(self) -> float | None:
        """The trial's metric on the validation set; None if it failed."""
        return self.metrics.get(self.planned.hyperparameters.objective)

    @property
    def test_score(self) -> float | None:
        """The trial's metric on the test set; None until it is evaluated."""
        return self.metrics.get(f"test_{self.planned.hyperparameters.metric}")

    @property
    def best_epoch(self) -> int:
        """The epoch, counted from 1, whose weights were kept; 0 if there is none."""
        return int(self.metrics.get("best_epoch", 0))

    @property
    def is_pruned(self) -> bool:
        """Whether `prune` has deleted its model."""
        return layout.PRUNED_TAG in self.tags

    @property
    def has_model(self) -> bool:
        """Whether it stored a model that has not been pruned."""
        return bool(self.metrics.get("epochs_run")) and not self.is_pruned

    @property
    def hardware(self) -> str | None:
        """The name of the CPU or GPU model that trained it."""
        return self.tags.get("hardware")

    @property
    def search_digest(self) -> str | None:
        """The digest of the adaptive search that selected it last."""
        return self.tags.get(layout.SEARCH_TAG)

    @property
    def inputs(self) -> tuple[str | None, ...]:
        """The values of `layout.INPUT_TAGS`."""
        return tuple(map(self.tags.get, layout.INPUT_TAGS))


@dataclass(frozen=True, kw_only=True)
class DatasetRecord:
    """The metadata of a swept dataset. The field names are keys of the stored plan."""

    name: str
    digest: str
    classes: list[str]
    sizes: dict[str, int]
    """The number of texts in each split."""
    held_out: bool
    """Whether the test split was taken from IMDb's packaged training set."""
    tested_on: str
    """A description of the test split."""
    notes: list[str]
    """Messages about the source rows that were excluded."""
    test_metric: str
    """The stored name of the test score, such as `test_accuracy` or `held_out_accuracy`."""


@dataclass(frozen=True, kw_only=True)
class BaselineRecord:
    """A finished run of the linear baseline."""

    artifact_uri: str
    features: str
    is_outdated: bool
    """Whether an earlier release trained it with another method, so that a sweep replaces it."""
