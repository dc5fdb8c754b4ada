"""Takes screenshots of a study's table in the MLflow UI, and of a report's summary."""

import contextlib
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from sentiment_search.tracking.layout import format_trials_url_fragment
from sentiment_search.tracking.server import find_free_port
from sentiment_search.tracking.study_record import StudyRecord

_EXTRA_WIDTHS = {"embedding_init": 30, "embedding_dim": 30, "compute_seconds": 70, "Run Name": 110}
"""Maps the name of each column that the MLflow UI would truncate to extra width, in pixels."""


@contextlib.contextmanager
def _open_page(width: int, height: int) -> Iterator[Page]:
    """Open a `width` by `height` pixel page in `chromium` from PATH, or the bundled browser."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
        )
        yield browser.new_page(viewport={"width": width, "height": height})


def capture_report_summary(report_path: Path, image_path: Path) -> None:
    """Save the summary and the effects figure of the page at `report_path` to `image_path`."""
    with _open_page(1100, 800) as page:
        page.goto(report_path.resolve().as_uri())
        page.locator(".overview").screenshot(path=image_path)


def capture_mlflow_table(record: StudyRecord, image_path: Path) -> None:
    """Start the MLflow UI, and save its table of the trials of `record` to `image_path`."""
    port = find_free_port()
    command = [sys.executable, "-m", "sentiment_search", "ui", "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server, _open_page(2250, 760) as page:
        try:
            assert server.stdout
            server.stdout.readline()
            page.goto(f"http://127.0.0.1:{port}/{format_trials_url_fragment(record.experiment_id)}")
            page.locator('[data-component-id="mlflow.assistant.chat_panel.close"]').click()
            page.get_by_role("link", name=record.build_results()["name"][0]).first.wait_for()
            page.get_by_role("button", name="Override").first.click()  # closes the banner
            page.reload()
            page.get_by_role("link", name=record.build_results()["name"][0]).first.wait_for()
            page.get_by_role("columnheader", name="vocab_size").first.wait_for()
            for name, extra_width in _EXTRA_WIDTHS.items():
                box = page.get_by_role("columnheader", name=name).first.bounding_box()
                assert box
                x, y = box["x"] + box["width"] - 1, box["y"] + box["height"] / 2
                page.mouse.move(x, y)
                page.mouse.down()
                page.mouse.move(x + extra_width, y, steps=4)
                page.mouse.up()
            page.mouse.move(0, 0)
            page.wait_for_timeout(500)
            page.screenshot(path=image_path)
        finally:
            server.send_signal(signal.SIGTERM)
