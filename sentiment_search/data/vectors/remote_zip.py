"""Downloads one member of a remote zip archive with HTTP range requests."""

import gzip
import hashlib
import io
import shutil
import struct
import zipfile
import zlib
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from filelock import FileLock

from sentiment_search.data.downloads import fetch_bytes, fetch_file, fetch_size
from sentiment_search.errors import DownloadUnavailableError, UserError
from sentiment_search.events import Listener

_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and the extra field
_GZIP_HEADER = b"\x1f\x8b\x08" + bytes(7)  # deflate, with no flags and no timestamp


class _RemoteFile(io.RawIOBase):
    """A seekable file in which each read is one range request."""

    def __init__(self, url: str, size: int) -> None:
        self._url, self._size, self._position = url, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, (0, self._position, self._size)[whence] + offset)
        return self._position

    def readinto(self, buffer: Any) -> int:
        byte_range = range(self._position, min(self._position + len(buffer), self._size))
        content = fetch_bytes(self._url, byte_range) if byte_range else b""
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)


def download_member(
    url: str, member: str, checksum: str, path: Path, *, fail_fast: bool, listener: Listener
) -> None:
    """Save a deflated `member` as the gzip file `path`, which appears only once it is verified.

    `checksum` covers the decompressed member, as `algorithm:hex`. `fail_fast` applies to the
    first request. Raises `RangeIgnoredError` if the server does not support range requests.
    """
    algorithm, expected = checksum.split(":")
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path, unverified_path = path.with_name(f"{member}.partial"), Path(f"{path}.partial")
    with FileLock(f"{path}.lock"):
        if path.is_file():
            return
        try:
            info, byte_range = _locate_member(url, fetch_size(url, fail_fast=fail_fast), member)
            fetch_file(url, partial_path, listener, byte_range)
            _convert_to_gzip(partial_path, info, unverified_path)
            with gzip.open(
                unverified_path
            ) as content:  # reading verifies the CRC-32 and the length
                actual = hashlib.file_digest(content, algorithm).hexdigest()
            if actual != expected:
                raise zipfile.BadZipFile(f"its {algorithm} is {actual}, expected {expected}")
            unverified_path.replace(path)
        except DownloadUnavailableError as error:
            raise DownloadUnavailableError(f"{member} is not on disk, and {error}") from None
        except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError) as error:
            partial_path.unlink(missing_ok=True)
            raise UserError(
                f"The download of {member} from {urlsplit(url).hostname} is corrupt ({error}), so "
                "it was discarded. Try again. If a proxy alters downloads, use --offline."
            ) from None
        finally:
            unverified_path.unlink(missing_ok=True)
        partial_path.unlink()


def _locate_member(url: str, archive_size: int, member: str) -> tuple[zipfile.ZipInfo, range]:
    """Return the `member`'s central directory entry, and the byte range of its compressed data."""
    # `BufferedReader` repeats short reads, which occur if the server caps its response size.
    file = io.BufferedReader(_RemoteFile(url, archive_size))
    with file, zipfile.ZipFile(file) as archive:
        if member not in archive.namelist():
            raise zipfile.BadZipFile("the archive has no such member")
        info = archive.getinfo(member)
        file.seek(info.header_offset)
        if len(header := file.read(_LOCAL_HEADER.size)) < _LOCAL_HEADER.size:
            raise zipfile.BadZipFile("its local header is truncated")
    start = info.header_offset + _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack(header))
    return info, range(start, start + info.compress_size)


def _convert_to_gzip(deflated: Path, info: zipfile.ZipInfo, destination: Path) -> None:
    """Wrap the `deflated` file in gzip's header and trailer; zip uses the same CRC-32."""
    with deflated.open("rb") as source, destination.open("wb") as file:
        file.write(_GZIP_HEADER)
        shutil.copyfileobj(source, file)
        file.write(struct.pack("<II", info.CRC, info.file_size % 2**32))
