import bz2
import contextlib
import gzip
import lzma
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sentiment_search import UserError
from sentiment_search.data import cache
from sentiment_search.data.vectors.files import find_vector_files

FASTTEXT_MODEL = (793712314).to_bytes(4, "little")


def read_vectors(content, requested_words, name="v.txt"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    [vectors] = find_vector_files(Path(name), ignore_case=True)
    return {word: vector.tolist() for word, vector in vectors.read_vectors(requested_words)}


@pytest.mark.parametrize(
    ("header", "is_binary", "separator"),
    [(b"7 6\n", True, b""), (b"7 6\n", True, b"\n"), (b"7 6\n", False, b"\n"), (b"", False, b"\n")],
    ids=["binary", "binary-with-newlines", "word2vec-text", "glove-text"],
)
def test_each_format_is_read_with_and_without_compression(header, is_binary, separator):
    words = ["1", "perché", "фильм", '"', "null", "nan", "a\x85b"]
    matrix = np.random.default_rng(0).normal(size=(len(words), 6)).astype("<f4")
    content = header
    for word, row in zip(words, matrix, strict=True):
        numbers = row.tobytes() if is_binary else " ".join(map(str, row)).encode()
        content += word.encode() + b" " + numbers + separator
    expected = dict(zip(words[1:], matrix[1:].tolist(), strict=True))
    assert read_vectors(content, {*expected, "absent"}) == expected
    for suffix, module in {"gz": gzip, "bz2": bz2, "xz": lzma}.items():
        assert read_vectors(module.compress(content), expected, f"v.{suffix}") == expected
    with zipfile.ZipFile("archive", "w") as archive:
        archive.writestr("README", "Some vectors.")
        archive.writestr("inner/v.vec", content)
    assert read_vectors(Path("archive").read_bytes(), expected, "v.zip") == expected


@pytest.mark.parametrize("line_ending", ["\n", " \n", "\r\n"])
def test_first_exact_match_wins_over_duplicates_other_cases_and_phrases(line_ending):
    lines = ["\ufeff. . . 0.0 0.0", "The 0.1 0.1", "the 1.0 2.0", "the 9.0 9.0", "THE 9.0 9.0", ""]
    lines += ["route 66 0.5 0.5", "Haus 3.0 4.0", "HAUS 9.0 9.0", ".\t5.0\t6.0", "new york 0.5 0.5"]
    vectors = read_vectors(line_ending.join(lines), {"the", "haus", ".", "route", "new"})
    assert vectors == {"the": [1, 2], "haus": [3, 4], ".": [5, 6]}


@pytest.mark.parametrize("prefix", ["", "\ufeff", "2\t3\n", "\ufeff2 3\n"])
def test_tab_separated_file_is_read_with_a_header_or_a_byte_order_mark(prefix):
    content = f"{prefix}the\t1.5\t2.5\t3.5\nlamp\t4.5\t5.5\t6.5\n"
    expected = {"the": [1.5, 2.5, 3.5], "lamp": [4.5, 5.5, 6.5]}
    assert read_vectors(content, expected) == expected


def test_fasttext_archive_is_read_from_its_vec_member():
    with zipfile.ZipFile("archive", "w") as archive:
        archive.writestr("wiki.xx.bin", FASTTEXT_MODEL)
        archive.writestr("wiki.xx.vec", "1 2\nthe 1.5 2.5\n")
    assert read_vectors(Path("archive").read_bytes(), {"the"}, "v.zip") == {"the": [1.5, 2.5]}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("v.txt", b"a 1 2 3\nunrequested 1 2\n", "line 2: expected a word and 3 finite numbers"),
        ("v.vec", b"2 2\na 0.1 0.2\nunrequested 0.1 0.2 0.3\n", "line 3"),
        ("v.txt", b"a 1 2 3\nb 1 x 3\n", "line 2"),
        ("v.txt", b"a 1 2 3\nb 1 nan 3\n", "line 2"),
        ("v.bin", b"2 2\na " + bytes(8) + b"\nb " + bytes(7), "truncated at word 2 of 2"),
        ("v.bin", FASTTEXT_MODEL, "Name the .vec file"),
        ("v.txt", b"text,label\n", "contains no word vectors"),
        ("v.txt", b"a 1 2\rb 3 4\r", "LF or CRLF line endings"),
        ("v.zip", b"half a file", "corrupt"),
        ("v.gz", gzip.compress(b"a 1 2\n" * 99)[:-9], "v.gz is corrupt"),
    ],
)
def test_malformed_file_raises_a_specific_error(name, content, message):
    with pytest.raises(UserError, match=message):
        read_vectors(content, {"a", "b"}, name)


def test_large_file_is_rehashed_only_after_it_changes(monkeypatch):
    monkeypatch.setattr(cache, "_MEMOIZE_ABOVE_BYTES", 0)
    (path := Path("v.txt").resolve()).write_text("a 1 2")
    first = cache.compute_file_sha256(path)
    with monkeypatch.context() as patch:
        patch.delattr(cache.hashlib, "file_digest")
        assert cache.compute_file_sha256(path) == first
    path.write_text("a 1 22")
    assert cache.compute_file_sha256(path) != first


@settings(max_examples=200)
@given(
    st.lists(st.sampled_from([b"a", b"A", b" ", b" 1", b" .5", b"2 2\n", b"\n", b"\xff", b"e99"]))
)
def test_arbitrary_bytes_give_valid_vectors_or_a_user_error(fragments):
    with contextlib.suppress(UserError):
        vectors = read_vectors(b"".join(fragments), {"a"}).values()
        [file] = find_vector_files(Path("v.txt"), ignore_case=True)
        assert all(len(v) == file.dimension and np.isfinite(v).all() for v in vectors)


@pytest.mark.parametrize("phrase", ["model 7", "route 66", "new york", "1 000 000"])
def test_multi_word_entries_are_skipped(phrase):
    content = f"the 0.1 0.2 0.3\n{phrase} 0.4 0.5 0.6\nlamp 0.7 0.8 0.9\n"
    assert list(read_vectors(content, {"the", "model", "route", "lamp", "1"})) == ["the", "lamp"]
