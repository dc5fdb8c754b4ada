"""Opens plain and compressed input files, and translates their errors to `UserError`."""

import bz2
import codecs
import contextlib
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from sentiment_search.errors import UserError
from sentiment_search.study import limits

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def get_format_suffix(path: Path) -> str:
    """Return the lowercase suffix of `path`, ignoring compression: `.csv` for `a.CSV.gz`."""
    return (Path(path.stem) if path.suffix.lower() in _OPENERS else path).suffix.lower()


def list_members(path: Path) -> list[str | None]:
    """Return the file names in a zip archive, without macOS metadata, or `[None]` if not a zip."""
    if get_format_suffix(path) != ".zip":
        return [None]
    with _translate_archive_errors(path), zipfile.ZipFile(path) as archive:
        names = archive.namelist()
    return [name for name in names if not name.startswith("__MACOSX") and not name.endswith("/")]


@contextlib.contextmanager
def open_decompressed(path: Path, member: str | None = None) -> Iterator[IO[bytes]]:
    """Yield a decompressed binary stream of `path`, or of its zip `member`."""
    with _translate_archive_errors(path), contextlib.ExitStack() as stack:
        if member:
            stream = stack.enter_context(zipfile.ZipFile(path)).open(member)
        else:
            stream = _OPENERS.get(path.suffix.lower(), open)(path, "rb")
        yield stack.enter_context(io.BufferedReader(stream, 2**20))  # type: ignore[type-var]


@contextlib.contextmanager
def _translate_archive_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError) as error:
        if getattr(error, "errno", None):  # a system error: gzip and bzip2 errors have no errno
            raise
        raise UserError(f"{path.name} is corrupt or truncated ({error}). Get it again.") from None


def resolve_codec(encoding: str) -> str:
    """Validate `encoding`, and return its codec's name. UTF-8's codec drops a byte-order mark."""
    try:
        "".encode(encoding)
    except LookupError, ValueError:
        raise UserError(f'Unknown encoding "{encoding}". Try "cp1252" or "utf-16".') from None
    return "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding


@contextlib.contextmanager
def translate_decode_errors(name: str, encoding: str) -> Iterator[None]:
    """Turn a `UnicodeError` into a `UserError` that gives the file's `name` and `encoding`."""
    try:
        yield
    except UnicodeError:
        raise UserError(
            f"{name} is not {encoding.upper()} text. Save it as UTF-8, or specify its encoding, "
            'such as encoding = "cp1252" or "utf-16" under [data], or with --encoding.'
        ) from None


def replace_surrogates(text: str) -> str:
    """Replace each lone surrogate in `text`, such as half an emoji, which Arrow cannot store."""
    return text.encode(errors="replace").decode()


def validate_source_size(name: str, byte_count: int) -> None:
    """Raise `UserError` if `byte_count` exceeds the size limit of a source."""
    if byte_count > limits.MAX_SOURCE_BYTES:
        raise UserError(
            f"{name} exceeds the size limit of {limits.MAX_SOURCE_BYTES / 2**30:g} GB. "
            "Use a sample of it; `predict` accepts a file of any size."
        )
