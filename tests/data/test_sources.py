"""Directories, datasets from TensorFlow Datasets, and DataFrames."""

from pathlib import Path

import pandas as pd
import pytest
import tensorflow_datasets as tfds

from sentiment_search import UserError
from sentiment_search.data.sources.locate import (
    locate_source,
    locate_unlabelled_source,
    replace_source_with_frame,
)
from tests import support


def find_source(study, *, offline=True):
    return locate_source(study, has_official_trials=False, offline=offline, listener=print)


def sort_rows(rows):
    return sorted(map(tuple, rows.to_numpy().tolist()))


def write_files(contents):
    for name, text in contents.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, encoding="utf-8")


def test_class_directories_are_read_without_hidden_files():
    write_files(
        {"d/Good/a.txt": "\ufeffsuperb\n", "d/Good/2026/b": "moving", "d/bad/c.txt": "dull"}
    )
    write_files(
        {"d/bad/empty.txt": "", "d/bad/.DS_Store": "x", "d/.git/HEAD": "x", "d/README": "x"}
    )
    source = find_source(support.create_study('data.source = "d"'))
    texts, fingerprint = source.read_texts(), source.compute_fingerprint()
    assert sort_rows(texts.train) == [("dull", "bad"), ("moving", "Good"), ("superb", "Good")]
    assert texts.notes == ["Excluded from d because the text is missing: 1 (file bad/empty.txt)."]
    write_files({"d/bad/c.txt": "awful"})
    assert source.compute_fingerprint() != fingerprint


def test_extracted_aclimdb_has_a_test_split_and_unlabelled_texts():
    names = ["train/pos/1", "train/neg/1", "train/unsup/1", "test/pos/1", "train/urls_pos"]
    write_files({f"aclImdb/{name}.txt": name for name in names})
    study = support.create_study('data.source = "aclImdb"')
    texts = find_source(study).read_texts()
    assert sort_rows(texts.train) == [("train/neg/1", "neg"), ("train/pos/1", "pos")]
    assert sort_rows(texts.test) == [("test/pos/1", "pos")]
    assert sort_rows(locate_unlabelled_source(study, find_source(study)).read_texts().train) == [
        ("train/unsup/1",)
    ]


def test_dataframe_source_is_keyed_by_content_and_does_not_log_text():
    study = support.create_study('data.source = "imdb"')
    frame = pd.DataFrame({"text": ["fine", None, 7], "label": [1.0, 0, "0"]}, index=[5, 5, 2])
    original, copied, shortened = (
        replace_source_with_frame(study, rows) for rows in (frame, frame.copy(), frame[:2])
    )
    assert sort_rows(find_source(original).read_texts().train) == [("7", "0"), ("fine", "1")]
    assert original.data.source == copied.data.source != shortened.data.source
    assert not original.data.logs_text


def test_tfds_dataset_is_downloaded_once_and_read(server, monkeypatch, tmp_path):
    class ToyNews(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {"title": tfds.features.Text(), "story": tfds.features.Text()}
            features["topic"] = tfds.features.ClassLabel(names=["World", "Sport"])
            features["about"] = {"words": tfds.features.Sequence(tfds.features.Text())}
            return tfds.core.DatasetInfo(
                builder=self,
                features=tfds.features.FeaturesDict(features),
                supervised_keys=("story", "topic"),
            )

        def _split_generators(self, manager):
            stories = manager.download(f"{server.url}/news.txt").read_text().split()
            splits = {
                "train": (stories[:2], 1),
                "validation": (stories[2:], 0),
                "test": (["x"], -1),
            }
            return {name: self._generate_examples(*rows) for name, rows in splits.items()}

        def _generate_examples(self, stories, topic):
            for story in stories:
                yield story, {"title": "", "story": story, "topic": topic, "about": {"words": []}}

    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    study = support.create_study('data.source = "tfds:toy_news"')
    with pytest.raises(UserError, match="downloads are disabled"):
        find_source(study).prepare_files()
    with pytest.raises(UserError, match="could not prepare toy_news"):
        find_source(study, offline=False).prepare_files()
    server.files["/news.txt"] = b"goal match treaty"
    find_source(study, offline=False).prepare_files()
    server.files.clear()
    (source := find_source(study)).prepare_files()
    assert sort_rows(source.read_texts().train) == [("goal", "Sport"), ("match", "Sport")]
    assert sort_rows(source.read_texts().test) == [("treaty", "World")]


def test_split_directories_of_tables_are_read_as_shards():
    write_files(
        {
            "d/train/part-0.csv": "review,label\ngood,1\n,1\n",
            "d/train/part-1.csv": "label,review\n0,bad\n",
            "d/train/_SUCCESS": "",
            "d/dev/part-0.jsonl": '{"review": "fine", "label": 1}',
            "d/test/part-0.csv": "review,label\npoor,0\n",
        }
    )
    texts = find_source(
        support.create_study('data = { source = "d", text = "review" }')
    ).read_texts()
    assert sort_rows(texts.train) == [("bad", "0"), ("fine", "1"), ("good", "1")]
    assert sort_rows(texts.test) == [("poor", "0")]
    assert texts.notes == [
        "Excluded from train/part-0.csv because the text is missing: 1 (line 3)."
    ]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["pos/a.txt", "neg/b.csv"], "b.csv is a table, but each file in d must be one text"),
        (["train.csv", "test.csv"], "d has no class directories: it contains test.csv, train.csv"),
        (["train/pos/a.txt", "dev/b.csv"], "dev has no class directories: it contains b.csv"),
    ],
)
def test_table_outside_a_sharded_split_is_rejected(names, message):
    write_files({f"d/{name}": "text,label\ngood,1\n" for name in names})
    with pytest.raises(UserError, match=message):
        find_source(support.create_study('data.source = "d"')).read_texts()
