import sys

from sentiment_search.cli.progress import show_progress
from sentiment_search.events import Downloading, Standing, TrialProgress
from sentiment_search.study.trial import Epoch


def test_progress_is_rendered_live_on_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    standing = Standing(trials=24, done=3, best=("gru[bold]", 0.9), seconds_left=300)
    epoch = Epoch(
        number=2,
        loss=1,
        val_loss=1,
        val_accuracy=0.875,
        val_score=0.875,
        gradient_norm=1,
        train_seconds=1,
        val_seconds=1,
    )
    with show_progress() as listener:
        listener(TrialProgress(name="lstm-s1", epochs=4, standing=standing, epoch=epoch))
    stderr = capsys.readouterr().err
    for expected in ("\x1b[", "lstm-s1", "epoch 2/4, 87.50%", "about 5 min", "90.00% (gru[bold])"):
        assert expected in stderr


def test_download_logs_one_line_per_ten_percent(capsys):
    with show_progress() as listener:
        for done in range(1001):
            listener(Downloading(name="a.zip", done=done * 10**6, total=10**9))
    lines = capsys.readouterr().err.splitlines()
    assert (len(lines), lines[-1]) == (11, "Downloading a.zip: 1000 of 1000 MB")
