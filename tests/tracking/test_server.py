import signal
import socket
import subprocess
import sys

import psutil
import pytest
import requests
from playwright.sync_api import expect

import sentiment_search as ss
from sentiment_search import UserError
from sentiment_search.tracking.server import find_free_port, serve_ui
from tests import support


def test_ui_shows_runs_champion_and_report(swept, browser, tmp_path):
    port = find_free_port()
    ss.write_report(swept.study, tmp_path / "report", port=port)
    assert f"127.0.0.1:{port}/#/" in (tmp_path / "report/index.html").read_text("utf-8")
    command = [sys.executable, "-m", "sentiment_search", "ui", "--port", str(port)]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            process.stdout.readline()
            start_url = process.stdout.readline().strip()
            listeners = [c for c in process.net_connections() if c.status == "LISTEN"]
            assert {listener.laddr.ip for listener in listeners} == {"127.0.0.1"}
            search_url = f"http://127.0.0.1:{port}/api/2.0/mlflow/registered-models/search"
            assert requests.get(search_url).json()["registered_models"][0]["name"] == "toy"
            response = requests.get(search_url, headers={"Host": "rebound.example"})
            assert response.status_code == 403

            expect.set_options(timeout=30_000)
            page = browser.new_page(viewport={"width": 1600, "height": 1000})
            page.goto(start_url)
            expect(page.get_by_role("columnheader", name="embedding_init").first).to_be_visible()
            expect(page.get_by_role("link", name="toy on reviews.csv")).to_be_visible()
            expect(page.get_by_role("link", name="lstm-glove-s2")).to_be_visible()
            expect(page.get_by_role("link", name="linear baseline")).to_have_count(0)
            page.reload()
            page.get_by_test_id("saved-views-trigger").click()
            page.get_by_role("menuitem", name="Trials, best first").click()
            expect(page.get_by_role("columnheader", name="val_accuracy").first).to_be_visible()
            page.get_by_role("link", name="lstm-glove-s2").click()
            page.get_by_role("tab", name="Artifacts").click()
            page.get_by_text("model_summary.txt").first.click()
            expect(page.get_by_text("Total params").first).to_be_visible()
            page.goto(f"http://127.0.0.1:{port}/#/models/toy")
            expect(page.get_by_text("champion").first).to_be_visible()

            with page.expect_popup() as popup:
                page.get_by_role("link", name="The report").click()
            report = popup.value.frame_locator("iframe")
            report.get_by_role("link", name="Trials", exact=True).click()
            expect(report.get_by_role("heading", name="Trials", exact=True)).to_be_in_viewport()
            expect(report.locator("#leaderboard a")).to_have_count(0)
            page.close()
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0
    assert not support.is_port_open(port)


def test_port_in_use_raises_user_error():
    with (
        socket.create_server(("127.0.0.1", 0)) as server_socket,
        pytest.raises(UserError, match=r"in use.*PORT="),
    ):
        serve_ui(server_socket.getsockname()[1], print)
