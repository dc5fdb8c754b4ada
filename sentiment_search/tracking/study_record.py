"""Reads a study from the store, as its last sweep planned it."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from sentiment_search.analysis.ranking import (
    add_configuration_means,
    rank_trials,
    select_candidates,
    select_top_configurations,
)
from sentiment_search.design.planning import PlannedTrial, generate_finalist_seeds
from sentiment_search.errors import UserError
from sentiment_search.study import schema
from sentiment_search.study.trial import Hyperparameters, Metric, Role, get_baseline_kind
from sentiment_search.tracking import layout
from sentiment_search.tracking.artifacts import open_artifact
from sentiment_search.tracking.lookups import NotSweptError
from sentiment_search.tracking.migrations import is_format_1_search, upgrade_run
from sentiment_search.tracking.opening import open_reader
from sentiment_search.tracking.reader import ExperimentRecord, RunRecord, StoreReader
from sentiment_search.tracking.records import BaselineRecord, DatasetRecord, TrialRecord
from sentiment_search.tracking.store_uri import (
    get_tracking_uri,
    is_store_read_only,
    redact_credentials,
)
from sentiment_search.tracking.trial_table import RESULT_METRICS, build_trial_table

if TYPE_CHECKING:
    from mlflow import MlflowClient

_MAX_SINGLE_RUN_READS = 100  # above this, one query for all runs is faster


@dataclass(frozen=True, kw_only=True)
class StudyRecord:
    """A study on the dataset that it was last swept with. `trial_table` documents its tables."""

    reader: StoreReader
    experiment_id: str
    run_id: str
    """The id of the parent run."""
    study: schema.Study
    """The study as it was swept. Its file paths cannot be resolved."""
    dataset: DatasetRecord
    trial_count: int
    """The number of trials that the study plans, without finalists, tuning and refit."""
    plan_entries: Mapping[str, Mapping[str, Any]]
    """The stored JSON of each planned trial, by key. An adaptive search has none."""
    search_digest: str | None
    """The digest of the study's adaptive search, if it has one."""
    tuning_digest: str | None
    """The digest of the tuning stage that follows this plan, once it has started."""
    ended_trials: Mapping[str, TrialRecord]
    """Every ended trial on this dataset, from any sweep, by key and newest first."""

    @property
    def name(self) -> str:
        """The name of the study, its experiment and its registered model."""
        return self.study.name

    @property
    def client(self) -> MlflowClient:
        """MLflow's client. The first access imports MLflow."""
        return self.reader.client

    @property
    def metric(self) -> Metric:
        """The metric of the columns `val_score` and `test_score`."""
        return self.study.metric

    @property
    def requires_refit(self) -> bool:
        """Whether the winner is trained again on the training and validation sets."""
        return bool(self.study.search.refit or self.study.champion)

    @property
    def hyperparameter_columns(self) -> list[str]:
        """The columns of the trial tables that hold hyperparameters."""
        named_factors = {schema.CONFIGURATION_FACTOR} & self.study.factors.keys()
        return [*named_factors, *Hyperparameters.model_fields]

    @property
    def provenance(self) -> dict[str, str]:
        """The library versions and the commit of the newest trial."""
        return {
            name.rpartition(".")[2]: value
            for trial in list(self.ended_trials.values())[:1]
            for name, value in sorted(trial.tags.items())
            if name.startswith(("version.", "mlflow.source.git.commit"))
        }

    @property
    def scored_trials(self) -> dict[str, TrialRecord]:
        """The `ended_trials` that finished or diverged, and so are not retried."""
        return {key: trial for key, trial in self.ended_trials.items() if trial.status != "failed"}

    @cached_property
    def trials(self) -> pd.DataFrame:
        """The table of the study's ended trials that have no role, in planning order."""
        if self.search_digest:
            return self._build_search_table(self.search_digest, None)
        return self._build_table(filter(None, map(self.ended_trials.get, self.plan_entries)))

    @cached_property
    def tuning(self) -> pd.DataFrame:
        """The table of the tuning stage's ended trials."""
        return self._build_search_table(self.tuning_digest or "", "tuning")

    @cached_property
    def follow_up_trials(self) -> pd.DataFrame:
        """The table of all `ended_trials` that have a role and the study's metric."""
        return self._build_table(
            trial
            for trial in self.ended_trials.values()
            if trial.planned.role and trial.planned.hyperparameters.metric == self.metric
        )

    @cached_property
    def finalists(self) -> pd.DataFrame:
        """The table of the finalists that retrain the current top configurations."""
        search = self.study.search
        top_trials = self.get_trials(select_top_configurations(self.trials, search.finalists))
        top_configurations = {(trial.configuration_key, trial.inputs) for trial in top_trials}
        seeds = generate_finalist_seeds(self.study.seeds, search.finalist_seeds)
        return self._build_table(
            trial
            for trial in self.ended_trials.values()
            if trial.planned.role == "finalist"
            and trial.planned.seed in seeds
            and (trial.configuration_key, trial.inputs) in top_configurations
        )

    @cached_property
    def all_trials(self) -> pd.DataFrame:
        """The concatenation of `trials`, `finalists` and `tuning`."""
        return pd.concat([self.trials, self.finalists, self.tuning])

    @cached_property
    def candidates(self) -> pd.DataFrame:
        """The table from which the winner is selected."""
        candidates = select_candidates(self.trials, self.finalists)
        return pd.concat([candidates, self.tuning], ignore_index=True)

    @cached_property
    def winner(self) -> TrialRecord | None:
        """The best seed of the best configuration among the `candidates`, if any has finished."""
        return next(iter(self.get_trials(select_top_configurations(self.candidates, 1))), None)

    @cached_property
    def winning_model(self) -> TrialRecord | None:
        """The `winner`'s finished refit if the study requires one, and otherwise the `winner`."""
        if not (winner := self.winner) or not self.requires_refit:
            return winner
        refits = (
            trial
            for trial in self.ended_trials.values()
            if (trial.planned.role, trial.status) == ("refit", "finished")
            and (trial.configuration_key, trial.inputs) == (winner.configuration_key, winner.inputs)
            and trial.planned.seed == winner.planned.seed
            and trial.planned.stop_after == winner.best_epoch
        )
        return next(refits, winner)

    def _build_table(self, trials: Iterable[TrialRecord]) -> pd.DataFrame:
        return build_trial_table(trials, self.hyperparameter_columns)

    def _build_search_table(self, search_digest: str, role: Role | None) -> pd.DataFrame:
        """Return one row per draw and seed of a search: its longest run with the newest inputs."""
        trials_by_draw: dict[tuple[int, int], list[TrialRecord]] = {}
        for trial in self.ended_trials.values():
            if trial.search_digest == search_digest and trial.planned.role == role:
                draw = (trial.planned.number or 0, trial.planned.seed)
                trials_by_draw.setdefault(draw, []).append(trial)
        # Hyperband runs a draw again for more epochs, and new word vectors run it again in full.
        return self._build_table(
            max(
                (trial for trial in reversed(trials) if trial.inputs == trials[0].inputs),
                key=lambda trial: trial.planned.stop_after or math.inf,
            )
            for _, trials in sorted(trials_by_draw.items())
        )

    def get_trials(self, table: pd.DataFrame) -> list[TrialRecord]:
        """Return the record of each row of `table`, a selection from this study's tables."""
        return [self.ended_trials[key] for key in table["trial"]]

    def get_trial_with_model(self, identifier: str) -> TrialRecord:
        """Return the trial whose key, run id or name is `identifier`. It must have a model."""
        trial = self._resolve_trial(identifier)
        if trial.is_pruned:
            raise UserError(
                f"The model of trial {identifier} was pruned. To train it again, delete its run "
                "in the UI and sweep."
            )
        if not trial.has_model:
            raise UserError(
                f"Trial {identifier} has no model: it failed, or diverged in its first epoch."
            )
        return trial

    def _resolve_trial(self, identifier: str) -> TrialRecord:
        """Match keys and run ids among all `ended_trials`, but names only in the current study."""
        trials = self.ended_trials.values()
        matches = [trial for trial in trials if identifier in (trial.key, trial.run_id)]
        if not matches:
            current_keys = set(self.all_trials["trial"])
            matches = [
                trial
                for trial in trials
                if trial.name == identifier
                and (
                    trial.key in current_keys
                    or trial.planned.role == "own_tuner"
                    or trial == self.winning_model
                )
            ]
        if not matches:
            raise UserError(
                f'{self.name} has no trial "{identifier}". Give a key or a name from its results.'
            )
        if len(matches) > 1:
            keys = ", ".join(trial.key for trial in matches)
            raise UserError(f'{self.name} has several trials "{identifier}". Give a key: {keys}.')
        return matches[0]

    def compute_mean_val_score(self, trial: TrialRecord) -> float:
        """Return the mean validation score of `trial`'s configuration over its seeds.

        For the winner, only the `candidates` count.
        """
        tables = [self.trials, self.follow_up_trials, self._build_table([trial])]
        table = self.candidates if trial == self.winner else pd.concat(tables, ignore_index=True)
        table = add_configuration_means(table.drop_duplicates("trial"))
        return float(table["mean_val_score"][table["trial"] == trial.key].iloc[0])

    def find_baseline(self) -> BaselineRecord | None:
        """Return the newest finished linear baseline that matches the study's metric and refit."""
        kind = get_baseline_kind(self.metric, refit=self.requires_refit)
        tags = {"role": "baseline", "data_digest": self.dataset.digest}
        for run in map(upgrade_run, self.reader.list_runs(self.experiment_id, tags)):
            is_current = run.tags.get(layout.BASELINE_KIND_TAG) == kind
            is_fallback = self.metric in run.tags.get(layout.BASELINE_FALLBACK_TAG, "").split()
            if run.status == "FINISHED" and (is_current or is_fallback):
                return BaselineRecord(
                    artifact_uri=run.artifact_uri,
                    features=run.tags[layout.BASELINE_FEATURES_TAG],
                    is_outdated=not is_current,
                )
        return None

    def reload_runs(self, run_ids: Iterable[str]) -> StudyRecord:
        """Return a copy of this record, updated for the ended or deleted runs `run_ids`."""
        newest_first = list(run_ids)[::-1]
        if not newest_first:
            return self
        if len(newest_first) > _MAX_SINGLE_RUN_READS:
            return read_last_sweep(self.reader, self.name)
        runs = filter(None, map(self.reader.find_run, newest_first))
        trials = _parse_ended_trials(runs, self.plan_entries)
        for key, trial in self.ended_trials.items():
            if trial.run_id not in newest_first:
                trials.setdefault(key, trial)
        return replace(self, ended_trials=trials)

    def list_earlier_plans(self, prefix: str, role: Role | None) -> list[PlannedTrial]:
        """Return this dataset's trials with `role` whose search digest starts with `prefix`.

        They are sorted newest first, and include deleted and killed runs. Tuning trials of
        format 1 match every `prefix`, since that format repeated them in every tuning search.
        """
        tags = {"data_digest": self.dataset.digest}
        plans = [
            PlannedTrial.from_json(json.loads(run.tags[layout.PLANNED_TAG]))
            for run in self.reader.list_runs(self.experiment_id, tags, include_deleted=True)
            if (digest := run.tags.get(layout.SEARCH_TAG))
            and (digest.startswith(f"{prefix}-") or (role and is_format_1_search(digest)))
        ]
        return [planned for planned in plans if planned.role == role]

    def list_finished_run_ids(self, trial_key: str) -> list[str]:
        """Return the ids of the finished runs of `trial_key`, which may be on another dataset."""
        tags = {"trial": trial_key, "status": "finished"}
        return [run.id for run in self.reader.list_runs(self.experiment_id, tags)]

    def build_results(self, trials: pd.DataFrame | None = None) -> pd.DataFrame:
        """Return the public columns of `trials` (default: the study's `trials`), best first."""
        columns = ["trial", "status", "seed", *self.hyperparameter_columns, *RESULT_METRICS]
        if self.metric != "accuracy":
            columns.append(f"val_{self.metric}")
        columns += ["run_id", "name", "compute_seconds"]
        ranked = rank_trials(self.trials if trials is None else trials)
        return ranked[columns].reset_index(drop=True)

    def build_all_results(self) -> pd.DataFrame:
        """Return the results of all stages, with columns `role` and `champion`, champion first."""
        version = self.reader.find_champion_version(self.name)
        champion_run_id = version.run_id if version else None
        run_ids = [champion_run_id, self.winning_model.run_id if self.winning_model else None]
        follow_ups = self.follow_up_trials[self.follow_up_trials["run_id"].isin(run_ids)]
        table = pd.concat([self.all_trials, follow_ups])
        table = table.drop_duplicates("run_id").reset_index(drop=True)
        table = self.build_results(table).merge(table[["run_id", "role"]].fillna("trial"))
        table["champion"] = table["run_id"] == champion_run_id
        return table.sort_values("champion", ascending=False, kind="stable", ignore_index=True)

    def log_report(self, directory: Path) -> None:
        """Store the report in `directory` with the parent run, unless the store is read-only."""
        if not is_store_read_only():
            self.client.log_artifacts(self.run_id, str(directory), layout.REPORT_DIRECTORY)

    def format_run_url(self, run_id: str, port: int) -> str:
        """Return the URL of a run's page: on the tracking server, or else on the local `port`."""
        base_url = redact_credentials(get_tracking_uri()).rstrip("/")
        if not base_url.startswith(("http:", "https:")):
            base_url = f"http://127.0.0.1:{port}"
        page = f"experiments/{self.experiment_id}/runs/{run_id}"
        return f"{base_url}/#/{page}?{layout.TRAINING_VIEW_QUERY}"

    def download_artifacts(self, run_id: str, directory: Path) -> Path:
        """Copy the artifacts of `run_id` into `directory`, and return their path."""
        directory.mkdir(parents=True, exist_ok=True)
        return Path(self.client.download_artifacts(run_id, "", str(directory)))


def read_study(name: str, client: MlflowClient | None = None) -> StudyRecord:
    """Open the store, and read the last sweep of the study `name`."""
    return read_last_sweep(open_reader(name, client), name)


def read_last_sweep(
    reader: StoreReader | None, name: str, data_digest: str | None = None
) -> StudyRecord:
    """Read the last sweep of the study `name`, or its last on the dataset `data_digest`.

    `reader` is None if there is no store.
    """
    if not (reader and (experiment := reader.find_experiment(name))):
        raise NotSweptError(name)
    parent = _find_parent_run(reader, experiment, data_digest)
    if not (parent and (plan_directory := parent.tags.get(layout.PLAN_TAG))):
        raise NotSweptError(name)
    with open_artifact(parent.artifact_uri, plan_directory) as directory:
        study = _parse_study(json.loads((directory / layout.STUDY_FILE).read_bytes()))
        plan = json.loads((directory / layout.PLAN_FILE).read_bytes())
    dataset = DatasetRecord(**plan["dataset"])
    plan_entries = {entry["trial"]: entry for entry in plan["trials"]}
    tuned_plan, _, tuning_digest = parent.tags.get(layout.CHAMPION_SEARCH_TAG, "").partition(" ")
    runs = reader.list_runs(experiment.id, {"data_digest": dataset.digest})
    return StudyRecord(
        reader=reader,
        experiment_id=experiment.id,
        run_id=parent.id,
        study=study,
        dataset=dataset,
        trial_count=plan["count"],
        plan_entries=plan_entries,
        search_digest=plan["search"],
        tuning_digest=tuning_digest if tuned_plan == plan_directory else None,
        ended_trials=_parse_ended_trials(runs, plan_entries),
    )


def _find_parent_run(
    reader: StoreReader, experiment: ExperimentRecord, data_digest: str | None
) -> RunRecord | None:
    if data_digest:
        tags = {"role": "study", "data_digest": data_digest}
        return next(iter(reader.list_runs(experiment.id, tags)), None)
    run_id = experiment.tags.get(layout.CURRENT_RUN_TAG)
    return reader.find_run(run_id) if run_id else None


def _parse_ended_trials(
    runs: Iterable[RunRecord], plan_entries: Mapping[str, Mapping[str, Any]]
) -> dict[str, TrialRecord]:
    """Return each trial's record by key, from the first of its `runs` that has a result."""
    trials: dict[str, TrialRecord] = {}
    for run in runs:
        has_result = run.status in ("FINISHED", "FAILED") and "status" in run.tags
        if has_result and (key := run.tags["trial"]) not in trials:
            trials[key] = TrialRecord.from_run(upgrade_run(run), plan_entries.get(key))
    return trials


def _parse_study(values: dict[str, Any]) -> schema.Study:
    """Rebuild a stored study without validating it again. Missing keys take their defaults."""
    champion = values.get("champion")
    sections: dict[str, Any] = {
        "directory": Path(),
        "data": schema.DataSection.model_construct(**values["data"]),
        "search": schema.SearchSection.model_construct(**values["search"]),
        "champion": champion and schema.ChampionSection.model_construct(**champion),
    }
    for field in ("ranges", "champion_ranges"):
        ranges = values.get(field, {}).items()
        sections[field] = {name: schema.Range.model_construct(**bounds) for name, bounds in ranges}
    return schema.Study.model_construct(**values | sections)
