import dataclasses
import hashlib
import io
import tarfile

import pytest
import tensorflow_datasets as tfds

from sentiment_search import UserError
from sentiment_search.data.archives import Archive
from sentiment_search.data.sources import imdb
from sentiment_search.data.sources.locate import locate_source
from sentiment_search.tracking.server import find_free_port
from tests import support

ALLOW_PACKAGED = 'data = { source = "imdb", allow_packaged_copy = true }'


@pytest.fixture(autouse=True)
def _use_empty_tfds_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))


def find_source(study_text, events=None, *, offline=True, has_official_trials=False):
    listener = [].append if events is None else events.append
    return locate_source(
        support.create_study(study_text),
        has_official_trials=has_official_trials,
        offline=offline,
        listener=listener,
    )


@pytest.fixture
def small_archive(server, monkeypatch):
    """Serve a small archive with Stanford's layout, and patch the checksums to match it."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for directory in ("train/neg", "train/pos", "train/unsup", "test/neg", "test/pos"):
            entry = tarfile.TarInfo(f"aclImdb/{directory}/0_1.txt")
            entry.size = len(directory)
            tar.addfile(entry, io.BytesIO(directory.encode()))
    body = server.files["/aclImdb_v1.tar.gz"] = buffer.getvalue()
    sha256 = hashlib.sha256(body).hexdigest()
    builder = tfds.builder_cls("imdb_reviews")
    [(url, url_info)] = builder.url_infos.items()
    assert (url_info.checksum, url_info.filename) == (imdb.ARCHIVE.sha256, imdb.ARCHIVE.name)
    small_info = dataclasses.replace(
        url_info, size=tfds.core.utils.Size(len(body)), checksum=sha256
    )
    monkeypatch.setattr(builder, "url_infos", {url: small_info})
    monkeypatch.setattr(
        imdb, "ARCHIVE", Archive(url=f"{server.url}/aclImdb_v1.tar.gz", sha256=sha256)
    )


@pytest.mark.usefixtures("small_archive")
def test_archive_is_downloaded_prepared_and_then_found_offline(server):
    find_source(ALLOW_PACKAGED, offline=False).prepare_files()
    source = find_source(ALLOW_PACKAGED)
    texts = source.read_texts()
    train, test = (sorted(rows.to_numpy().tolist()) for rows in (texts.train, texts.test))
    assert train == [["train/neg", "negative"], ["train/pos", "positive"]]
    assert test == [["test/neg", "negative"], ["test/pos", "positive"]]
    assert (source.name, len(server.requests)) == ("imdb", 1)

    next(source.prepared_dir.glob("*train.tfrecord*")).write_bytes(b"damaged" * 10)
    with pytest.raises(UserError, match=r"corrupt.*Delete that directory"):
        source.read_texts()


def test_corrupt_manual_archive_is_rejected(tmp_path):
    manual_dir = tmp_path / "tfds/downloads/manual"
    manual_dir.mkdir(parents=True)
    (manual_dir / imdb.ARCHIVE.name).write_bytes(b"half a file")
    with pytest.raises(UserError, match=r"corrupt.*Delete it"):
        find_source(ALLOW_PACKAGED).prepare_files()


def test_unreachable_host_falls_back_to_the_packaged_copy_with_a_notice(monkeypatch):
    unreachable = Archive(url=f"http://127.0.0.1:{find_free_port()}/aclImdb_v1.tar.gz", sha256="0")
    monkeypatch.setattr(imdb, "ARCHIVE", unreachable)
    events = []
    source = find_source(ALLOW_PACKAGED, events, offline=False)
    rows = (texts := source.read_texts()).train
    assert (source.name, texts.test) == ("imdb-train-only", None)
    assert rows["label"].value_counts().to_dict() == {"negative": 12_500, "positive": 12_500}
    [notice] = events
    assert "packaged copy" in notice.text


def test_packaged_copy_requires_opt_in_and_no_official_trials():
    with pytest.raises(UserError, match="allow_packaged_copy = true"):
        find_source('data.source = "imdb"')
    with pytest.raises(UserError, match="has trials on the official data"):
        find_source(ALLOW_PACKAGED, has_official_trials=True)
