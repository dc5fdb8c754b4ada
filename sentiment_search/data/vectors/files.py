"""Streams word vectors from files in the formats of GloVe, word2vec and fastText.

A text file has one line per word: the word, then its values. An optional header line holds the
word count and the dimension. A binary file has that header, and stores the values as float32.
"""

import contextlib
import hashlib
import io
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

import numpy as np

from sentiment_search.data import files
from sentiment_search.data.cache import compute_file_sha256, write_atomically
from sentiment_search.environment import get_cache_directory
from sentiment_search.errors import UserError
from sentiment_search.study.trial import compute_digest

_MAX_LINE_BYTES = 2**20
_MAX_DIMENSION = 2**15
_HEADER_PATTERN = re.compile(rb"(\d{1,12})[ \t]+(\d{1,9})\s*")
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_FASTTEXT_MAGIC = (793712314).to_bytes(4, "little")

type _Entry = tuple[int, bytes, bytes]
"""The line or word number (from 1), the undecoded word, and its unparsed values."""


@dataclass(frozen=True)
class VectorFile:
    """A vector source that reads the file at `path`, or `member` if that is a zip archive."""

    path: Path
    member: str | None
    dimension: int
    digest: str
    word_count: int | None
    """From the header line, or None if there is none."""
    is_binary: bool
    ignore_case: bool
    """Whether a word without an exact match takes the first entry that differs only in case."""

    def read_vectors(self, requested_words: Collection[str]) -> Iterator[tuple[str, np.ndarray]]:
        """Yield (word, vector) for the first exact match of each of the `requested_words`.

        With `ignore_case`, a word may be yielded twice: first an inexact match, then an exact one.
        """
        read_entries = self._read_binary_entries if self.is_binary else self._read_text_entries
        matched_exactly: dict[str, bool] = {}
        with files.open_decompressed(self.path, self.member) as file:
            for entry_number, word_bytes, values in read_entries(file):
                # word2vec truncates long words, possibly within a UTF-8 sequence.
                stored_word = word = word_bytes.decode(errors="replace")
                if self.ignore_case and word not in requested_words:
                    word = word.lower()
                if word not in requested_words:
                    continue
                is_exact = word == stored_word
                if word not in matched_exactly or (is_exact and not matched_exactly[word]):
                    matched_exactly[word] = is_exact
                    yield word, self._parse_vector(values, entry_number)

    def hash_content(self, algorithm: str) -> str:
        """Return the hex digest of the decompressed bytes by `algorithm`. The result is cached."""
        key = compute_digest([self.digest, self.member, algorithm])
        cache_path = get_cache_directory() / "hashes" / key
        if cache_path.is_file():
            return cache_path.read_text()
        with files.open_decompressed(self.path, self.member) as file:
            result = hashlib.file_digest(cast(io.BufferedReader, file), algorithm).hexdigest()
        with contextlib.suppress(OSError):  # a concurrent writer, or a read-only cache
            write_atomically(cache_path, result.encode())
        return result

    def _read_text_entries(self, file: IO[bytes]) -> Iterator[_Entry]:
        """Yield each line's entry. Multi-word entries are skipped, since no token has a space."""
        for line_number, line in enumerate(iter(lambda: _read_line(file), b""), start=1):
            if line_number == 1 and self.word_count is not None:
                continue
            line = line.removeprefix(_BYTE_ORDER_MARK)
            word, _, values = line.rstrip().partition(b" ")
            # The fast path: values separated by single spaces need not be split to be counted.
            if values and values.count(b" ") + 1 == self.dimension and b"  " not in values[:40]:
                yield line_number, word, values
            elif len(fields := line.split()) == self.dimension + 1:  # tabs or repeated spaces
                yield line_number, fields[0], b" ".join(fields[1:])
            elif fields and not self._is_multi_word_entry(fields):
                raise self._create_entry_error(line_number)

    def _is_multi_word_entry(self, fields: list[bytes]) -> bool:
        """Return whether a field between the first word and the values is not a decimal."""
        surplus = fields[1 : max(1, len(fields) - self.dimension)]
        return any(b"." not in field or _parse_floats([field]) is None for field in surplus)

    def _read_binary_entries(self, file: IO[bytes]) -> Iterator[_Entry]:
        """Yield the `word_count` entries, each a word, a space and `dimension` float32 values."""
        _read_line(file)  # the header
        buffer, offset = b"", 0
        for word_number in range(1, (self.word_count or 0) + 1):
            if len(buffer) - offset < _MAX_LINE_BYTES and (chunk := file.read(8 * _MAX_LINE_BYTES)):
                buffer, offset = buffer[offset:] + chunk, 0
            word_end = buffer.find(b" ", offset)
            entry_end = word_end + 1 + 4 * self.dimension
            if word_end < 0 or entry_end > len(buffer):
                raise UserError(
                    f"{self._filename} is truncated at word {word_number:,} of "
                    f"{self.word_count:,}. Download it again."
                )
            word = buffer[offset:word_end].lstrip(b"\n")
            yield word_number, word, buffer[word_end + 1 : entry_end]
            offset = entry_end

    def _parse_vector(self, values: bytes, entry_number: int) -> np.ndarray:
        vector = np.frombuffer(values, "<f4") if self.is_binary else _parse_floats(values.split())
        if vector is None or len(vector) != self.dimension or not np.isfinite(vector).all():
            raise self._create_entry_error(entry_number)
        return vector

    def _create_entry_error(self, entry_number: int) -> UserError:
        return UserError(
            f"{self._filename}, {'word' if self.is_binary else 'line'} {entry_number}: expected a "
            f"word and {self.dimension} finite numbers. Repair the file, or download it again."
        )

    @property
    def _filename(self) -> str:
        return self.member or self.path.name


def find_vector_files(path: Path, *, ignore_case: bool) -> list[VectorFile]:
    """Return the file at `path`, or each member of that zip archive that holds word vectors."""
    formats, has_fasttext_model = {}, False
    for member in files.list_members(path) if path.is_file() else []:
        with files.open_decompressed(path, member) as file:
            first_line = _read_line(file).removeprefix(_BYTE_ORDER_MARK)
            if first_line.startswith(_FASTTEXT_MAGIC):
                has_fasttext_model = True
            elif file_format := _detect_format(first_line, file):
                formats[member] = file_format
    if has_fasttext_model and not formats:
        raise UserError(f"{path.name} is a binary fastText model. Name the .vec file instead.")
    if not formats:
        raise UserError(
            f"{path.name} contains no word vectors. Name a file in the format of GloVe, word2vec "
            "or fastText's .vec, in UTF-8 with LF or CRLF line endings; it may be compressed as "
            ".zip, .gz, .bz2 or .xz."
        )
    sha256, sources = compute_file_sha256(path), []
    for member, (dimension, word_count, is_binary) in formats.items():
        digest = compute_digest([sha256, dimension, *["any case"] * ignore_case])
        source = VectorFile(path, member, dimension, digest, word_count, is_binary, ignore_case)
        sources.append(source)
    return sources


def _detect_format(first_line: bytes, file: IO[bytes]) -> tuple[int, int | None, bool] | None:
    """Return (dimension, word_count, is_binary), or None if `file` holds no word vectors.

    `first_line` has already been read from `file`.
    """
    if b"\r" in first_line.strip():  # CR line endings: the whole file would be parsed as one line
        return None
    if not (header := _HEADER_PATTERN.fullmatch(first_line)):
        dimension = _count_trailing_numbers(first_line.split())
        return (dimension, None, False) if 1 < dimension <= _MAX_DIMENSION else None
    word_count, dimension = map(int, header.groups())
    if not 0 < dimension <= _MAX_DIMENSION:
        return None
    # The file is text if the first entry's values parse, or are printable ASCII. Printable
    # values that do not parse are malformed text, for which the error should give a line number.
    after_word = re.split(rb"[ \t]", file.read(_MAX_LINE_BYTES), maxsplit=1)[-1]
    values = after_word.partition(b"\n")[0]
    is_parsable = _count_trailing_numbers([b"", *values.split()]) == dimension
    is_text = is_parsable or re.fullmatch(rb"[ -~\t\r]{12,}", values)
    return dimension, word_count, not is_text


def _read_line(file: IO[bytes]) -> bytes:
    return file.readline(_MAX_LINE_BYTES)


def _count_trailing_numbers(fields: list[bytes]) -> int:
    """Count the numeric fields at the end of `fields`, excluding `fields[0]`, which is the word."""
    start = len(fields)
    while start > 1 and _parse_floats([fields[start - 1]]) is not None:
        start -= 1
    numbers = fields[start:]
    # An integer of several digits before decimals is part of the word, as in `route 66 0.1 0.2`.
    if len(numbers) > 2 and numbers[0].isdigit() and len(numbers[0]) > 1:
        return len(numbers) - all(b"." in number for number in numbers[1:])
    return len(numbers)


def _parse_floats(fields: list[bytes]) -> np.ndarray | None:
    """Return `fields` as float32, or None if any is not a number. Overflow gives infinity."""
    try:
        with np.errstate(over="ignore"):
            return np.array(list(map(float, fields)), np.float32)
    except ValueError:
        return None
