"""Tests the report's sentences, on the toy study's trials with synthetic predictions."""

import dataclasses
import re

import numpy as np
import pytest

from sentiment_search.analysis.findings import Findings
from sentiment_search.reporting.advice import format_diagnostics, format_next_steps
from sentiment_search.reporting.caveats import format_caveats
from sentiment_search.reporting.summary import format_summary
from sentiment_search.study.trial import Hyperparameters
from sentiment_search.tracking.evidence import read_evidence
from sentiment_search.tracking.study_record import read_study

TEXT_COUNT = 4000


def generate_predictions(labels, is_correct):
    return np.where(is_correct, labels, (labels + 1) % 3)


@pytest.fixture
def create_findings(swept):
    def create(accuracy, curve=lambda _: [1, 0, 0], baseline_accuracy=0.5, **changes):
        evidence, rng = read_evidence(read_study("toy")), np.random.default_rng(0)
        traces, labels = {}, np.arange(TEXT_COUNT) % 3
        for trial in evidence.trials.itertuples():
            predicted = generate_predictions(
                labels, rng.permutation(TEXT_COUNT) < TEXT_COUNT * accuracy(trial)
            )
            traces[trial.trial] = dataclasses.replace(
                evidence.traces[trial.trial],
                kept=predicted,
                candidates=predicted[None],
                curve=np.array(curve(trial)),
            )
        trials = evidence.trials.assign(
            val_score=[(t.kept == labels).mean() for t in traces.values()], units=[8, 16] * 6
        )
        validation = evidence.validation.sample(TEXT_COUNT, replace=True, random_state=0).assign(
            example=range(TEXT_COUNT), **{"class": labels}
        )
        test_labels = evidence.winner.scorer.labels
        is_correct = np.arange(len(test_labels)) < len(test_labels) * baseline_accuracy
        linear = dataclasses.replace(
            evidence.baseline, test=generate_predictions(test_labels, is_correct)
        )
        return Findings(
            dataclasses.replace(
                evidence,
                trials=trials,
                traces=traces,
                validation=validation,
                baseline=linear,
                **changes,
            )
        )

    return create


def test_summary_has_recommendation_effects_equivalences_and_test_score(create_findings):
    findings = create_findings(
        lambda t: 0.9 - 0.05 * (t.cell == "simple_rnn") - 0.04 * (t.embedding_init == "glove"),
        margin=0.03,
    )
    recommendation, effects, equivalences, baseline = format_summary(findings)
    assert recommendation.startswith("Use: GRU, random embeddings.")  # as good as LSTM, and cheaper
    assert re.search(r"accuracy .*: \w+ beats SimpleRNN by 5\.0 \(\d\.\d to \d\.\d\);", effects)
    assert re.search(
        r"random embeddings beat GloVe embeddings by 4\.0 \([23]\.\d to [45]\.\d\)", effects
    )
    assert equivalences == "No difference that matters (under 3 points): GRU vs LSTM."
    assert "the champion wins by" in baseline
    assert format_next_steps(findings) == format_diagnostics(findings) == []
    rate, confidence = format_caveats(findings)
    assert "does not tune the learning rate, so the findings apply to a rate of 0.02." in rate
    assert "all 4 comparisons at once (Bonferroni's correction), so each has a 98.8%" in confidence


def test_costlier_level_is_recommended_only_if_better(create_findings):
    findings = create_findings(lambda t: 0.9 + 0.02 * (t.cell == "lstm"), margin=0.002)
    assert findings.recommended_levels["cell"] == "lstm"
    assert "over 10 times the trials" in dict(format_next_steps(findings))["GRU vs SimpleRNN"]
    assert (
        create_findings(lambda t: 0.9 + 0.002 * (t.cell == "lstm")).recommended_levels["cell"]
        == "simple_rnn"
    )


def test_summary_reports_equal_or_better_baseline(create_findings):
    findings = create_findings(lambda _: 0.9, baseline_accuracy=1)
    assert format_summary(findings)[-1].endswith(
        "baseline 100.0%: too little evidence to rank them."
    )
    champion = findings.evidence.winner
    inverted = dataclasses.replace(champion, probabilities=-champion.probabilities)
    findings = Findings(dataclasses.replace(findings.evidence, winner=inverted))
    assert "the linear baseline wins by 100.0" in format_summary(findings)[-1]
    assert "scores 33.3%, and the champion is not clearly better." in "".join(
        format_caveats(findings)
    )


def test_summary_notes_champion_that_differs_from_recommendation(create_findings):
    findings = create_findings(lambda _: 0.9)
    for changes, expected in (({}, False), ({"cell": "lstm"}, True)):
        hyperparameters = Hyperparameters(**findings.recommended_levels | changes)
        winner = dataclasses.replace(findings.evidence.winner, hyperparameters=hyperparameters)
        last = format_summary(Findings(dataclasses.replace(findings.evidence, winner=winner)))[-1]
        assert ("which has other hyperparameters" in last) == expected


def test_still_improving_levels_get_caveat(create_findings):
    findings = create_findings(
        lambda _: 0.9, curve=lambda t: [0.7, 0.8, 0.9 if t.cell == "gru" else 0.8]
    )
    assert findings.comparisons["still_improving"].tolist() == [False, True, True, True]
    assert format_caveats(findings)[0].startswith("4 of 12 trials were still improving")
    assert "Still improving at the last epoch: 4 of 12 trials" in format_diagnostics(findings)[0]


def test_collapsed_trial_is_named_in_caveats(create_findings):
    findings = create_findings(lambda t: 0.34 if t.name == "simple_rnn-glove-s2" else 0.9)
    assert re.match(r"1 trial collapsed.*: simple_rnn-glove-s2", format_caveats(findings)[0])


@pytest.mark.parametrize("section", ["tune", "factors"])
def test_best_value_at_range_edge_is_reported(create_findings, section):
    sections = {"factors": {"cell": ["simple_rnn", "lstm", "gru"]}, "tune": {}}
    sections[section] = sections[section] | {"units": [8, 16]}
    findings = create_findings(lambda t: 0.9 if t.embedding_init == "glove" else 0.8, **sections)
    assert format_diagnostics(findings) == [
        "At the edge of its range: the best units, 16, is the largest that was tried. "
        "Add a larger one."
    ]


def test_nearly_significant_effect_gets_seed_count_advice(create_findings):
    findings = create_findings(lambda t: 0.9 + 0.007 * (t.embedding_init == "glove"), margin=0.012)
    step = dict(format_next_steps(findings))["GloVe vs random embeddings"]
    assert re.match(r"With \d+ seeds, its interval should narrow", step)
