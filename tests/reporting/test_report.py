import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import sentiment_search as ss
from sentiment_search.analysis.findings import Findings
from sentiment_search.reporting.figures.saving import save_figures
from sentiment_search.reporting.report import write_report_files
from sentiment_search.tracking.evidence import read_evidence
from sentiment_search.tracking.study_record import read_study

MARKUP = '=1+1 <img src=x onerror="document.title=1"> $_{ 50% \\'
COUNT_CLIPPED_TABLES = """[...document.querySelectorAll('.scroll')]
    .filter(box => box.scrollWidth > box.clientWidth).length"""
GET_MIN_IMAGE_SCALE = (
    "Math.min(...[...document.images].map(image => image.width / image.naturalWidth))"
)


@pytest.fixture(scope="module")
def report(_swept_project, tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    (directory / "user.txt").write_text("a file of the user")
    (directory / "factor_old.png").touch()
    (directory / ".report-files").write_text("factor_old.png")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(_swept_project.directory)
        return ss.write_report(_swept_project.study, directory).parent


@pytest.fixture
def render_report(swept, tmp_path, monkeypatch):
    """Write the toy study's report with `get_overrides(evidence)` applied, and return its HTML."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)  # layout only

    def write(get_overrides):
        record = read_study("toy")
        evidence = read_evidence(record)
        evidence = dataclasses.replace(evidence, **get_overrides(evidence))
        write_report_files(record, Findings(evidence), tmp_path, save_figures, port=5000)
        return (tmp_path / "index.html").read_text(encoding="utf-8")

    return write


def test_report_has_all_files_and_logs_only_its_own(swept, report):
    names = {path.name for path in report.iterdir()}
    figures = "effects interactions factor_cell factor_embedding_init learning_curves pareto"
    figures += " memory gradient_norms confusion calibration"
    assert {
        f"{name}.{suffix}" for name in figures.split() for suffix in ("png", "svg", "pdf")
    } <= names
    assert {"effects.tex", "cells.tex", "cells.csv", "trials.csv", "user.txt"} <= names
    assert "factor_old.png" not in names
    record = read_study("toy")
    logged = {
        Path(file.path).name for file in record.client.list_artifacts(record.run_id, "report")
    }
    assert logged == names - {"user.txt", ".report-files"}


def test_effects_csv_matches_api(swept, report):
    written, returned = pd.read_csv(report / "effects.csv"), ss.effects(swept.study)
    assert list(written)[:7] == ["factor", "level", "baseline", "effect", "low", "high", "verdict"]
    assert written["level"].tolist() == ["lstm", "gru", "glove"]
    assert set(written["epochs"]) == {3}
    np.testing.assert_allclose(
        written[["effect", "low", "high"]], returned[["effect", "low", "high"]]
    )


def test_only_best_configuration_per_cell_has_test_scores(swept, report):
    trials = read_study("toy").trials
    tested = trials.dropna(subset="test_accuracy")
    means = trials.groupby(["cell", "embedding_init"])["val_accuracy"].mean()
    assert len(tested) == 6
    assert tested.groupby("cell")["val_accuracy"].mean().equals(means.groupby("cell").max())
    table = pd.read_csv(report / "cells.csv").set_index("cell")
    assert table.loc["gru", "held_out_sd"] == pytest.approx(
        tested.query("cell == 'gru'")["test_accuracy"].std()
    )
    assert table.loc["lstm", "recurrent_parameters"] == 2 * 4 * 8 * (8 + 8 + 1)


def test_page_is_self_contained_responsive_and_sortable(swept, report, browser, tmp_path):
    (tmp_path / "standalone.html").write_bytes((report / "index.html").read_bytes())
    page, errors, requests = browser.new_page(), [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "standalone.html").as_uri())
    expect(page.locator("h1")).to_have_text("Which cell reads <b>toy</b> reviews?")
    sentence_count = page.locator("#summary p").count()
    expect(page.locator("#summary p")).to_have_text(ss.summary(swept.study)[:sentence_count])
    expect(page.locator("#caveats li")).to_contain_text(ss.summary(swept.study)[sentence_count:])
    assert len(page.locator("#summary").inner_text().split()) < 120
    page.evaluate("document.querySelectorAll('details').forEach(element => element.open = true)")
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 10

    results = ss.results(swept.study)
    assert results["run_id"][0] in page.locator("#leaderboard a").first.get_attribute("href")
    for reverse in (False, True):
        page.get_by_role("button", name="parameters").click()
        shown = page.locator("#leaderboard td[data-name=parameters]").all_inner_texts()
        assert shown == [f"{size:,}" for size in sorted(results["parameters"], reverse=reverse)]
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(COUNT_CLIPPED_TABLES) == 0
        assert page.evaluate(GET_MIN_IMAGE_SCALE) * 8 * 96 / 72 > 10  # pixels, of the smallest font
    assert (errors, len([url for url in requests if not url.startswith("data:")])) == ([], 1)
    page.close()


def test_user_text_is_escaped_in_html_csv_and_latex(render_report, tmp_path):
    def insert_markup(evidence):
        mistakes = pd.DataFrame(
            [{"text": MARKUP, "label": MARKUP, "predicted": "b", "confidence": 1}]
        )
        champion = dataclasses.replace(evidence.winner, mistakes=mistakes)
        return {"classes": [MARKUP, "[b]", "-1"], "winner": champion}

    page = render_report(insert_markup)
    assert "<img src=x" not in page
    assert page.count("&lt;img src=x") == 3
    assert pd.read_csv(tmp_path / "classes.csv")["class"].tolist() == [f"'{MARKUP}", "[b]", "-1"]
    assert pd.read_csv(tmp_path / "mistakes.csv")["text"][0] == f"'{MARKUP}"
    assert r"\$\_\{ 50\% \textbackslash" in (tmp_path / "classes.tex").read_text()


@pytest.mark.parametrize("count", [1, 5])
def test_report_renders_for_unfinished_sweep(render_report, count):
    def truncate_trials(evidence):
        trials = evidence.trials[:count].assign(test_score=np.nan)
        return {"trials": trials, "winner": None, "baseline": None}

    page = render_report(truncate_trials)
    assert f"So far {count} of 12 trials" in page
    assert "Too little evidence: " in page
    assert "the cpu engine on cpu" in page
    assert "nan" not in page.replace("provenance", "").split("<body>")[1]


def test_failed_trials_are_listed_with_their_error(render_report):
    def fail_first_trial(evidence):
        trials = evidence.trials.copy()
        trials.loc[0, "val_accuracy":"truncated_texts"] = np.nan
        trials["error"] = ["Out of memory.", *[None] * 11]
        trials.loc[0, "status"] = "failed"
        return {"trials": trials}

    assert "simple_rnn-random-s1. Out of memory." in render_report(fail_first_trial)


def test_adaptive_search_reports_associations_only(render_report):
    page = render_report(lambda _: {"method": "bayesian"})
    assert "cannot estimate effects" in page
    assert "Too little evidence" not in page
