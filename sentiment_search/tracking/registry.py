"""A study's registered model: its versions, and the aliases `champion` and `challenger`."""

from dataclasses import dataclass
from pathlib import Path
from typing import cast

from mlflow import MlflowClient
from mlflow.entities.model_registry import RegisteredModel
from mlflow.exceptions import MlflowException

from sentiment_search.study.trial import Metric
from sentiment_search.tracking import layout
from sentiment_search.tracking.api_reader import ApiReader, to_version_record
from sentiment_search.tracking.descriptions import (
    REPORT_LINK,
    format_model_card,
    format_study_description,
)
from sentiment_search.tracking.layout import CHALLENGER_ALIAS, CHAMPION_ALIAS
from sentiment_search.tracking.logged_model import log_model
from sentiment_search.tracking.reader import ModelVersionRecord
from sentiment_search.tracking.records import TrialRecord
from sentiment_search.tracking.study_record import StudyRecord


@dataclass(frozen=True, kw_only=True)
class Champion:
    """A model version that was registered from a trial, whether or not it has an alias."""

    uri: str
    """Its `models:/` URI, by its alias if it has one."""
    version: int
    trial: str
    """The trial's key."""
    name: str
    run_id: str
    data_digest: str
    configuration_key: str
    original: str
    """For a refit, the key of the trial that it repeats. Otherwise it equals `trial`."""
    metric: Metric
    val_score: float
    mean_val_score: float
    """The mean over its configuration's seeds, at the time of registration."""
    test_score: float
    val_accuracy: float
    test_accuracy: float
    tested_on: str
    """A description of the test set."""

    def is_scored_on(self, data_digest: str, metric: Metric) -> bool:
        """Return whether its scores are values of `metric` on the dataset `data_digest`."""
        return (self.data_digest, self.metric) == (data_digest, metric)


@dataclass(frozen=True, kw_only=True)
class AliasHolder:
    """The version that has the alias `champion`, and how it got it."""

    version: ModelVersionRecord
    sweep_choice: Champion | None
    """That version if a sweep gave it the alias, and None if the user did."""
    is_provisional: bool
    """Whether that sweep was incomplete at the time, and no complete one has confirmed it."""


@dataclass(frozen=True)
class Registry:
    """The registered model `name`. The model's tag `chosen_by_sweep` tells who set `champion`."""

    client: MlflowClient
    name: str

    def find_alias_holder(self) -> AliasHolder | None:
        """Return the holder of the alias `champion`, whoever registered it."""
        if not (version := ApiReader(self.client).find_champion_version(self.name)):
            return None
        model = self._find_model()
        sweep_choices = model.tags.get(layout.CHOSEN_BY_SWEEP_TAG, "").split() if model else []
        is_sweep_choice = str(version.number) in sweep_choices
        return AliasHolder(
            version=version,
            sweep_choice=self.describe_version(version) if is_sweep_choice else None,
            is_provisional=is_sweep_choice and layout.PROVISIONAL_TAG in version.tags,
        )

    def find_version(self, run_id: str) -> ModelVersionRecord | None:
        """Return the version that a sweep or `promote` registered from the run `run_id`."""
        for version in self.client.search_model_versions(f"run_id = '{run_id}'"):
            if version.name == self.name and "trial" in version.tags:
                return to_version_record(self.client, version)
        return None

    def get_champion(self) -> Champion | None:
        """Describe the holder of `champion`, unless the user registered it in MLflow."""
        version = ApiReader(self.client).find_champion_version(self.name)
        is_from_trial = version and {"trial", "data_digest", "tested_on"} <= version.tags.keys()
        return self.describe_version(version) if version and is_from_trial else None

    def describe_version(self, version: ModelVersionRecord) -> Champion:
        """Parse the tags of a `version` that `create_version` created."""
        tags = layout.normalize_test_metric_names(version.tags)
        metric = tags["metric"]
        return Champion(
            uri=self.get_model_uri(version),
            version=version.number,
            trial=tags["trial"],
            name=tags["name"],
            run_id=str(version.run_id),
            data_digest=tags["data_digest"],
            configuration_key=tags["configuration_key"],
            original=tags["original"],
            metric=cast(Metric, metric),
            val_score=float(tags[f"val_{metric}"]),
            mean_val_score=float(tags[f"mean_val_{metric}"]),
            test_score=float(tags[f"test_{metric}"]),
            val_accuracy=float(tags["val_accuracy"]),
            test_accuracy=float(tags["test_accuracy"]),
            tested_on=tags["tested_on"],
        )

    def get_model_uri(self, version: ModelVersionRecord) -> str:
        """Return the `models:/` URI of `version`, by its alias if it has one."""
        aliases = self._get_aliases()
        for alias in (CHAMPION_ALIAS, CHALLENGER_ALIAS):
            if aliases.get(alias) == version.number:
                return f"models:/{self.name}@{alias}"
        return f"models:/{self.name}/{version.number}"

    def create_version(
        self,
        record: StudyRecord,
        trial: TrialRecord,
        export_directory: Path,
        test_interval: tuple[float, float],
    ) -> ModelVersionRecord:
        """Register the model of a tested `trial`, which has been exported to `export_directory`.

        `test_interval` is the confidence interval of its test score.
        """
        dataset, metric = record.dataset, record.metric
        model_card = format_model_card(self.name, dataset, trial, test_interval)
        logged = log_model(
            self.client, self.name, trial.run_id, export_directory, dataset.classes, model_card
        )
        model = self._find_model() or self.client.create_registered_model(
            self.name, {layout.CHOSEN_BY_SWEEP_TAG: ""}
        )
        if not model.description or REPORT_LINK in model.description:  # or the user has written it
            description = format_study_description(
                self.name, record.study.question, record.experiment_id, record.run_id
            )
            self.client.update_registered_model(self.name, description)
        original = record.winner if record.winner and trial == record.winning_model else trial
        tags = {
            "trial": trial.key,
            "name": trial.name,
            "configuration_key": trial.configuration_key,
            "original": original.key,
            "role": trial.planned.role or "trial",
            "metric": metric,
            "val_accuracy": trial.metrics["val_accuracy"],
            f"val_{metric}": trial.val_score,
            f"mean_val_{metric}": record.compute_mean_val_score(original),
            dataset.test_metric.replace(metric, "accuracy"): trial.metrics["test_accuracy"],
            dataset.test_metric: trial.test_score,
            "data_digest": dataset.digest,
            "tested_on": dataset.tested_on,
        }
        version = self.client.create_model_version(
            self.name,
            logged.artifact_location,  # a models:/ URI would be resolved in the global store
            run_id=trial.run_id,
            model_id=logged.model_id,
            tags={name: str(value) for name, value in tags.items()},
            description=model_card,
        )
        return to_version_record(self.client, version)

    def set_sweep_champion(self, version: ModelVersionRecord, *, is_provisional: bool) -> None:
        """Give `version` the alias `champion`, which no choice of the user's holds.

        After a kill at any step, the version that has the alias is still known as a sweep's choice.
        """
        self._set_provisional(version, is_provisional)
        previous_number = self._get_aliases().get(CHAMPION_ALIAS, version.number)
        self._record_sweep_choices(previous_number, version.number)
        self.client.set_registered_model_alias(self.name, CHAMPION_ALIAS, str(version.number))
        self._record_sweep_choices(version.number)

    def set_user_champion(self, version: ModelVersionRecord) -> None:
        """Give `version` the alias `champion`, as the user's choice, which no sweep replaces."""
        self.client.set_registered_model_alias(self.name, CHAMPION_ALIAS, str(version.number))
        self.record_user_choice()  # second, or a kill would leave the old holder as the user's
        self._set_provisional(version, False)
        if self._get_aliases().get(CHALLENGER_ALIAS) == version.number:
            self.set_challenger(None)

    def record_user_choice(self) -> None:
        """Clear the sweeps' last choice, so that a later move back to it is the user's too."""
        self._record_sweep_choices()

    def set_challenger(self, version: ModelVersionRecord | None) -> None:
        """Give `version` the alias `challenger`. With None, delete that alias."""
        if version:
            self.client.set_registered_model_alias(self.name, CHALLENGER_ALIAS, str(version.number))
        elif CHALLENGER_ALIAS in self._get_aliases():
            self.client.delete_registered_model_alias(self.name, CHALLENGER_ALIAS)

    def _set_provisional(self, version: ModelVersionRecord, is_provisional: bool) -> None:
        number = str(version.number)
        if is_provisional:
            self.client.set_model_version_tag(self.name, number, layout.PROVISIONAL_TAG, "true")
        elif layout.PROVISIONAL_TAG in version.tags:
            self.client.delete_model_version_tag(self.name, number, layout.PROVISIONAL_TAG)

    def _record_sweep_choices(self, *version_numbers: int) -> None:
        value = " ".join(map(str, version_numbers))
        self.client.set_registered_model_tag(self.name, layout.CHOSEN_BY_SWEEP_TAG, value)

    def _get_aliases(self) -> dict[str, int]:
        model = self._find_model()
        return {alias: int(number) for alias, number in model.aliases.items()} if model else {}

    def _find_model(self) -> RegisteredModel | None:
        try:
            return self.client.get_registered_model(self.name)
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return None
            raise
