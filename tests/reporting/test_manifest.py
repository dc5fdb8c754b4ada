import contextlib
import resource
from pathlib import Path

import pytest

from sentiment_search.errors import UserError
from sentiment_search.reporting.manifest import replace_report

OLD_FILES = {"effects.csv": "old", "index.html": "old", "removed.svg": "old"}
NEW_FILES = {"effects.csv": "new", "index.html": "new" * 10_000}
OUTPUT_DIRECTORY = Path("report")


def write_report(files, source):
    Path(source).mkdir()
    for name, content in files.items():
        Path(source, name).write_text(content)
    replace_report(Path(source), OUTPUT_DIRECTORY)


def read_report():
    paths = set(OUTPUT_DIRECTORY.iterdir()) - {OUTPUT_DIRECTORY / ".report-files"}
    return {path.name: path.read_text() for path in paths}


@contextlib.contextmanager
def limit_file_size(max_bytes):
    """Make a write stop after `max_bytes` and raise `OSError`, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_incomplete_write_keeps_previous_report_and_allows_retry():
    write_report(NEW_FILES, "new")
    write_report(OLD_FILES, "old")
    with pytest.raises(OSError, match="too large"), limit_file_size(1000):
        replace_report(Path("new"), OUTPUT_DIRECTORY)
    assert read_report() == OLD_FILES
    replace_report(Path("new"), OUTPUT_DIRECTORY)
    assert read_report() == NEW_FILES


def test_edited_file_is_not_overwritten():
    write_report(OLD_FILES, "old")
    (OUTPUT_DIRECTORY / "effects.csv").write_text("edited")
    with pytest.raises(UserError, match=r"edited since: effects\.csv\."):
        write_report(NEW_FILES, "new")
    assert read_report() == OLD_FILES | {"effects.csv": "edited"}
