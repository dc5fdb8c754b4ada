"""Cache directories that are built atomically, and file hashes for their keys."""

import contextlib
import hashlib
import json
import shutil
from collections.abc import Buffer, Callable
from pathlib import Path

from filelock import FileLock

from sentiment_search.environment import get_cache_directory
from sentiment_search.study.trial import compute_digest

SIZES_FILE = "sizes.json"
_MEMOIZE_ABOVE_BYTES = 2**26


def is_cache_complete(directory: Path) -> bool:
    """Return whether `directory` was built, and each of its files still has its recorded size."""
    try:
        sizes = json.loads((directory / SIZES_FILE).read_bytes())
        return all((directory / name).stat().st_size == size for name, size in sizes.items())
    except FileNotFoundError, ValueError:
        return False


def ensure_cache_entry(directory: Path, build: Callable[[Path], None]) -> None:
    """Unless `directory` is complete, call `build` on a temporary directory, then rename it.

    A file lock makes concurrent callers wait until the first caller's `build` has finished.
    """
    if is_cache_complete(directory):
        return
    directory.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{directory}.lock"):
        if is_cache_complete(directory):
            return
        partial_path = Path(f"{directory}.partial")
        for stale_path in (directory, partial_path):
            shutil.rmtree(stale_path, ignore_errors=True)
        partial_path.mkdir()
        try:
            build(partial_path)
            sizes = {path.name: path.stat().st_size for path in partial_path.iterdir()}
            (partial_path / SIZES_FILE).write_text(json.dumps(sizes))
            partial_path.rename(directory)
        finally:
            shutil.rmtree(partial_path, ignore_errors=True)


def compute_file_sha256(path: Path) -> str:
    """Return the hex SHA-256 of `path`. For a large file it is memoized by size and timestamps."""
    stat = path.stat()
    memo_key = compute_digest([str(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns])
    memo_path = get_cache_directory() / "hashes" / memo_key
    is_large = stat.st_size > _MEMOIZE_ABOVE_BYTES
    if is_large and memo_path.is_file():
        return memo_path.read_text()
    with path.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    if is_large:
        with contextlib.suppress(OSError):  # another process may write the memo concurrently
            write_atomically(memo_path, sha256.encode())
    return sha256


def write_atomically(path: Path, *chunks: Buffer) -> None:
    """Write `chunks` to a temporary file, and rename it to `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = Path(f"{path}.partial")
    with partial_path.open("wb") as file:
        file.writelines(chunks)
    partial_path.replace(path)
