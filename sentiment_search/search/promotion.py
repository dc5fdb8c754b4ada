"""The rule by which a sweep's winner gets the alias `champion` or `challenger`. It does no I/O."""

from dataclasses import dataclass

from sentiment_search.study.trial import format_score
from sentiment_search.tracking.layout import CHALLENGER_ALIAS, CHAMPION_ALIAS
from sentiment_search.tracking.registry import AliasHolder, Champion


@dataclass(frozen=True, kw_only=True)
class SweepState:
    """The facts about a sweep on which the alias depends."""

    is_complete: bool
    """Whether every training stage has ended, and no trial has failed."""
    is_sampled: bool
    """Whether the study has a `limit`."""
    validation_count: int


@dataclass(frozen=True)
class PairedScores:
    """The candidate's and the holder's scores on the same `text_count` validation texts."""

    candidate: float
    holder: float
    text_count: int


@dataclass(frozen=True)
class Incomparable:
    """The candidate and the holder cannot be scored on the same texts, for this `reason`."""

    reason: str


@dataclass(frozen=True)
class AliasDecision:
    """The alias for a candidate."""

    alias: str
    reason: str = ""
    """For `challenger`, why the holder stays the champion."""
    is_provisional: bool = False
    """For `champion`, whether the winner of a complete sweep replaces it regardless of scores."""


def decide_alias(
    candidate: Champion,
    holder: AliasHolder | None,
    state: SweepState,
    rescoring: PairedScores | Incomparable | None = None,
) -> AliasDecision:
    """Return the alias for `candidate`, the sweep's winner, given the `holder` of `champion`.

    Pass `rescoring` whenever `requires_rescoring` is true. The first rule that applies decides.
    """
    promote = AliasDecision(CHAMPION_ALIAS, is_provisional=not state.is_complete)
    if holder is None:
        return promote
    if holder.version.number == candidate.version:
        return promote if holder.is_provisional else AliasDecision(CHAMPION_ALIAS)
    if (champion := holder.sweep_choice) is None:
        return _reject("it was chosen with promote or in MLflow")

    has_same_data = champion.is_scored_on(candidate.data_digest, candidate.metric)
    if state.is_sampled and not (holder.is_provisional and has_same_data):
        return _reject("this sweep used only a sample of the data")
    if not state.is_complete:
        if holder.is_provisional and has_same_data and candidate.val_score >= champion.val_score:
            return promote
        return _reject("this sweep is unfinished")
    # A refit has the validation score of its original, so it could never score higher than that.
    if holder.is_provisional or candidate.original == champion.trial:
        return promote

    scores = rescoring
    if has_same_data:
        scores = PairedScores(candidate.val_score, champion.val_score, state.validation_count)
    assert scores is not None, "requires_rescoring() is true, but rescoring is None"
    if isinstance(scores, Incomparable):
        return _reject(f"the two cannot be compared, since {scores.reason}")
    if scores.candidate > scores.holder:
        return promote
    return _reject(
        f"it scores {format_score(scores.holder, candidate.metric)} against the winner's "
        f"{scores.candidate:.2%}, on the same {scores.text_count:,} validation texts"
    )


def requires_rescoring(candidate: Champion, holder: AliasHolder, state: SweepState) -> bool:
    """Whether scores decide the alias, while the holder's are from other data or another metric."""
    champion = holder.sweep_choice
    if champion is None or holder.is_provisional or state.is_sampled or not state.is_complete:
        return False
    return not champion.is_scored_on(candidate.data_digest, candidate.metric)


def _reject(reason: str) -> AliasDecision:
    return AliasDecision(CHALLENGER_ALIAS, reason)
