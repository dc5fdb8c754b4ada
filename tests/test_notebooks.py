"""Each notebook runs from its first cell to its last, in a real kernel, on toy reviews."""

import shutil
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from tests import support

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")  # of the kernel's client


def run_notebook(name, *replacements):
    """Apply the (old, new) `replacements`, execute, and return the text output and figure count."""
    source = (support.ROOT / "notebooks" / f"{name}.ipynb").read_text(encoding="utf-8")
    for old, new in replacements:
        assert old in source
        source = source.replace(old, new)
    notebook = nbformat.reads(source, as_version=4)
    Path("notebooks").mkdir()
    NotebookClient(notebook, resources={"metadata": {"path": "notebooks"}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    bundles = [output.get("data", {"text/plain": output.get("text")}) for output in outputs]
    text = "\n".join(bundle["text/plain"] for bundle in bundles)
    return text, sum("image/png" in bundle for bundle in bundles)


def test_lesson_notebook_trains_and_predicts(monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # one worker starts sooner than two
    words = ["king", "man", "woman", "queen", "good", "bad"]
    rows = [
        (f"{text} {words[n % 5]} bad", label)
        for n, (text, label) in enumerate(support.generate_reviews())
    ]
    support.write_reviews("reviews.csv", [row for row in rows if row[1] != "mixed"])
    support.write_vectors("vectors.txt", support.WORDS + words, 50)
    shipped = (support.ROOT / "experiments/lesson.toml").read_text()
    toy = shipped.replace(
        '"imdb"\nallow_packaged_copy = true', '"reviews.csv"\nglove = "vectors.txt"'
    )
    Path("lesson.toml").write_text(toy)
    text, figure_count = run_notebook("1-lesson")
    assert (text.count(" finished\n"), figure_count) == (6, 2)
    assert "[UNK]" in text
    assert "WARNING" not in text
    assert "Nearest to bad" in text
    assert "p_good" in text


@pytest.fixture
def _swept_project_copy(_swept_project):
    shutil.copytree(_swept_project.directory, ".", dirs_exist_ok=True)


@pytest.mark.usefixtures("_swept_project_copy")
def test_explore_notebook_shows_a_finished_study():
    text, figure_count = run_notebook("2-explore", ("quick", "toy"))
    assert figure_count == 2
    assert "linear baseline" in text
    assert "Test accuracy" in text


@pytest.mark.usefixtures("_swept_project_copy")
def test_your_data_notebook_sweeps_and_reports():
    Path("short.toml").write_text('data.source = "scratch/mine.parquet"\nfixed.units = 4')
    text, _ = run_notebook(
        "3-your-data", ("quick", "toy"), ("load_study(file)", "load_study('short')")
    )
    assert "Accuracy: " in text
    assert 'source = "mine.parquet"' in text
    assert "On the test set" in text
    assert Path("reports/short/index.html").is_file()
