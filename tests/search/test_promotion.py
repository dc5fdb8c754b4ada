"""The rule for the aliases, case by case."""

import dataclasses

import pytest

from sentiment_search.search.promotion import (
    Incomparable,
    PairedScores,
    SweepState,
    decide_alias,
    requires_rescoring,
)
from sentiment_search.tracking.reader import ModelVersionRecord
from sentiment_search.tracking.registry import AliasHolder, Champion

COMPLETE = SweepState(is_complete=True, is_sampled=False, validation_count=100)
INCOMPLETE = dataclasses.replace(COMPLETE, is_complete=False)
SAMPLED = dataclasses.replace(COMPLETE, is_sampled=True)


def create_version(number, val_score, **changes):
    key = f"trial {number}"
    values = dict.fromkeys(("uri", "name", "run_id", "configuration_key", "tested_on"), "")
    values |= dict.fromkeys(("mean_val_score", "test_score", "val_accuracy", "test_accuracy"), 0.0)
    values |= {"trial": key, "original": key, "data_digest": "data", "metric": "accuracy"}
    return Champion(version=number, val_score=val_score, **values | changes)


def create_holder(*, is_provisional=False, is_user_choice=False):
    return AliasHolder(
        version=ModelVersionRecord(number=1, run_id="", artifact_uri="", tags={}),
        sweep_choice=None if is_user_choice else create_version(1, 0.8),
        is_provisional=is_provisional,
    )


FINAL, PROVISIONAL = create_holder(), create_holder(is_provisional=True)
USER_CHOICE = create_holder(is_user_choice=True)
SAME, BETTER, WORSE = create_version(1, 0.8), create_version(2, 0.9), create_version(2, 0.7)
OTHER_DATA = create_version(2, 0.9, data_digest="other")


@pytest.mark.parametrize(
    ("candidate", "holder", "state", "is_provisional"),
    [
        (WORSE, None, COMPLETE, False),
        (WORSE, None, SAMPLED, False),
        (WORSE, None, INCOMPLETE, True),
        (BETTER, FINAL, COMPLETE, False),
        (create_version(2, 0.8, original="trial 1"), FINAL, COMPLETE, False),
        (SAME, FINAL, INCOMPLETE, False),
        (SAME, USER_CHOICE, INCOMPLETE, False),
        (SAME, PROVISIONAL, INCOMPLETE, True),
        (SAME, PROVISIONAL, COMPLETE, False),
        (WORSE, PROVISIONAL, COMPLETE, False),
        (WORSE, PROVISIONAL, SAMPLED, False),
        (OTHER_DATA, PROVISIONAL, COMPLETE, False),
        (BETTER, PROVISIONAL, INCOMPLETE, True),
    ],
)
def test_candidate_becomes_champion(candidate, holder, state, is_provisional):
    assert not (holder and requires_rescoring(candidate, holder, state))
    decision = decide_alias(candidate, holder, state)
    assert (decision.alias, decision.is_provisional) == ("champion", is_provisional)


@pytest.mark.parametrize(
    ("candidate", "holder", "state", "reason"),
    [
        (BETTER, USER_CHOICE, COMPLETE, "chosen with promote"),
        (BETTER, FINAL, SAMPLED, "only a sample"),
        (OTHER_DATA, PROVISIONAL, SAMPLED, "only a sample"),
        (BETTER, FINAL, INCOMPLETE, "unfinished"),
        (WORSE, PROVISIONAL, INCOMPLETE, "unfinished"),
        (OTHER_DATA, PROVISIONAL, INCOMPLETE, "unfinished"),
        (WORSE, FINAL, COMPLETE, "80.00% against the winner's 70.00%, on the same 100"),
        (create_version(2, 0.8), FINAL, COMPLETE, "80.00% against the winner's 80.00%"),
    ],
)
def test_candidate_becomes_challenger(candidate, holder, state, reason):
    assert not requires_rescoring(candidate, holder, state)
    decision = decide_alias(candidate, holder, state)
    assert decision.alias == "challenger"
    assert reason in decision.reason


@pytest.mark.parametrize("candidate", [OTHER_DATA, create_version(2, 0.9, metric="macro_f1")])
@pytest.mark.parametrize(
    ("rescoring", "alias"),
    [
        (PairedScores(0.6, 0.5, 40), "champion"),
        (PairedScores(0.5, 0.5, 40), "challenger"),
        (Incomparable("its classes differ"), "challenger"),
    ],
)
def test_rescoring_decides_if_data_or_metric_differs(candidate, rescoring, alias):
    assert requires_rescoring(candidate, FINAL, COMPLETE)
    assert decide_alias(candidate, FINAL, COMPLETE, rescoring).alias == alias
