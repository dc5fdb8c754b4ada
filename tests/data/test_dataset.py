"""The cached dataset: its vocabulary, examples, batches and digest."""

import json
from pathlib import Path

import numpy as np
import pytest

import sentiment_search as ss
from sentiment_search.data.cache import compute_file_sha256, ensure_cache_entry
from sentiment_search.data.dataset import SPLIT_NAMES, Dataset
from sentiment_search.data.sources.locate import locate_source
from sentiment_search.study.trial import Hyperparameters, compute_digest
from tests import support

ROWS = [(f"{text} only{n}", label) for n, (text, label) in enumerate(support.generate_reviews())]
OVERLAP_NOTE = "Training texts excluded for being in the test file: 30."


def prepare_dataset(study):
    source = locate_source(study, has_official_trials=False, offline=True, listener=print)
    return Dataset.prepare_cache(source, study.data, ["words"])


def test_vocabulary_lists_training_words_by_frequency():
    dataset = support.create_dataset(ROWS)
    words = " ".join(dataset.read_split("train", ["text"])["text"]).split()
    vocabulary = dataset.read_vocabulary("words")[2:]
    assert set(vocabulary) == set(words)
    assert [words.count(word) for word in vocabulary] == sorted(map(words.count, set(words)))[::-1]


def test_examples_are_limited_by_vocab_size_and_max_length():
    dataset = support.create_dataset([*ROWS, *(("<br>" * n, "bad") for n in range(1, 4))])
    vocabulary = dataset.read_vocabulary("words")[:8]
    for split_name in SPLIT_NAMES:
        examples = dataset.load_examples(split_name, Hyperparameters(vocab_size=8, max_length=10))
        texts = dataset.read_split(split_name, ["text"])["text"]
        word_lists = [text.replace("<br>", "").split() for text in texts]
        batch = examples.build_padded_batch(np.arange(len(texts)))
        for ids, words in zip(batch, word_lists, strict=True):
            expected = [word if word in vocabulary else "[UNK]" for word in words[:10]] or ["[UNK]"]
            assert [vocabulary[i] for i in ids if i] == expected
        assert examples.full_lengths.tolist() == [len(words) or 1 for words in word_lists]


def test_duplicates_of_test_texts_are_excluded_from_training_with_a_notice():
    support.write_reviews("train.csv", ROWS)
    support.write_reviews("test.csv", [(text.upper(), label) for text, label in ROWS[:30]])
    study, events = support.create_study('data = { source = "train.csv", test = "test.csv" }'), []
    dataset = prepare_dataset(study)
    assert dataset.sizes == {"train": 216, "validation": 54, "test": 30}
    assert not {f"only{n}" for n in range(30)} & set(dataset.read_vocabulary("words"))
    ss.fetch(study, listener=events.append)
    assert [event.text for event in events] == [OVERLAP_NOTE]


def test_local_file_named_imdb_is_deduplicated_like_any_other():
    support.write_reviews("imdb", rows := support.generate_reviews())
    support.write_reviews("test.csv", rows[:30])
    study = support.create_study('data = { source = "./imdb", test = "test.csv" }')
    assert prepare_dataset(study).notes == [OVERLAP_NOTE]


def test_cached_dataset_is_not_tokenized_again(monkeypatch):
    dataset = support.create_dataset(ROWS)
    monkeypatch.delattr("sentiment_search.data.dataset.tokenize_texts")
    assert support.create_dataset(ROWS) == dataset


def test_digest_depends_on_texts_and_labels_but_not_on_row_order():
    digest, (text, label) = support.create_dataset(ROWS).digest, ROWS[0]
    assert support.create_dataset(ROWS[::-1]).digest == digest
    assert support.create_dataset([(text + "!", label), *ROWS[1:]]).digest != digest
    assert support.create_dataset([(text, "good"), *ROWS[1:]]).digest != digest


def test_batching_by_length_covers_each_text_once_with_little_padding():
    examples = support.create_dataset(ROWS).load_examples("train", Hyperparameters())

    def list_batches(batching, epoch=1):
        return list(examples.iterate_training_batches(8, batching, seed=1, epoch=epoch))

    def count_padded_tokens(batching):
        return sum(examples.build_padded_batch(rows).size for rows in list_batches(batching))

    assert sorted(np.concatenate(list_batches("by_length"))) == list(range(len(examples.labels)))
    token_count = examples.lengths.sum()
    assert count_padded_tokens("by_length") < 1.05 * token_count
    assert count_padded_tokens("shuffled") > 1.3 * token_count
    assert list_batches("by_length")[0].tolist() != list_batches("by_length", epoch=2)[0].tolist()


def test_interrupted_cache_entry_is_rebuilt(tmp_path):
    def interrupt_build(directory):
        (directory / "incomplete").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ensure_cache_entry(tmp_path / "entry", interrupt_build)
    ensure_cache_entry(tmp_path / "entry", lambda directory: (directory / "complete").touch())
    assert {path.name for path in (tmp_path / "entry").iterdir()} == {"complete", "sizes.json"}


def test_vocabulary_withholds_single_text_words_and_long_numbers():
    rows = [
        (f"{text} order 1234567 room 1234 zq{n}x zq{n}x", label)
        for n, (text, label) in enumerate(support.generate_reviews())
    ]
    duplicates = [(f"{text}!", label) for text, label in rows]
    dataset, hyperparameters = support.create_dataset(rows + duplicates), Hyperparameters()
    words = dataset.read_vocabulary("words")[: dataset.get_vocabulary_size(hyperparameters)]
    assert set(words[2:]) == {*support.WORDS, "order", "room", "1234"}
    assert dataset.has_withheld_words(hyperparameters)
    assert not dataset.has_withheld_words(Hyperparameters(vocab_size=3))
    assert not support.create_dataset().has_withheld_words(hyperparameters)


def test_file_cached_by_an_earlier_reader_is_read_again_and_keeps_its_digest():
    rows = [(f"text {n}", "ab"[n % 2]) for n in range(40)]
    support.write_reviews("a.csv", rows)
    study = support.create_study('data.source = "a.csv"')
    directory = prepare_dataset(study).directory
    # Make it the entry of release 0.4.0 for this file, with misread classes.
    fingerprint = [None, None, None, "utf-8", [".csv", compute_file_sha256(Path("a.csv"))]]
    old_key = compute_digest([4, fingerprint, study.data.validation, study.data.limit])
    metadata_path = directory.rename(directory.with_name(old_key)) / "about.json"
    metadata_path.write_text(
        json.dumps(json.loads(metadata_path.read_text()) | {"classes": ["x", "y"]})
    )
    dataset = prepare_dataset(study)
    assert dataset.classes == ["a", "b"]
    assert dataset.digest == "e376c22ec2a53eb0"  # as computed by release 0.4.0
