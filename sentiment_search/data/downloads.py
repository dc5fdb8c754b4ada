"""HTTP downloads with timeouts, retries and resumption."""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import urlsplit

import requests
import tenacity

from sentiment_search.errors import DownloadUnavailableError
from sentiment_search.events import Downloading, Listener

_CONNECT_TIMEOUT_SECONDS, _READ_TIMEOUT_SECONDS = 4, 20
_MAX_ATTEMPTS, _BACKOFF_SECONDS = 3, 0.5


class RangeIgnoredError(Exception):
    """The server's response to a range request is not the requested range."""


def fetch_file(
    url: str, partial_path: Path, listener: Listener, byte_range: range | None = None
) -> requests.Response:
    """Download `url`, or its `byte_range`, to `partial_path`, resuming a partial download.

    Returns the last response. Raises `RangeIgnoredError` only if `byte_range` is given.
    """
    return _retry_request(
        url,
        lambda: _fetch_remainder(url, partial_path, listener, byte_range),
        lambda: _get_file_size(partial_path),
    )


def fetch_size(url: str, *, fail_fast: bool) -> int:
    """Return the size in bytes of the file at `url`, or raise `RangeIgnoredError`.

    With `fail_fast` there is one attempt, whose read timeout is as short as the connect timeout.
    """

    def send_request() -> int:
        timeout = _CONNECT_TIMEOUT_SECONDS if fail_fast else _READ_TIMEOUT_SECONDS
        with _open_url(url, 0, 1, timeout) as (response, _):
            return _parse_content_range(response)[1]

    return _retry_request(url, send_request, max_attempts=1 if fail_fast else _MAX_ATTEMPTS)


def fetch_bytes(url: str, byte_range: range) -> bytes:
    """Return a small `byte_range` of `url`. The server may send only a prefix of it."""

    def send_request() -> bytes:
        with _open_url(url, byte_range.start, byte_range.stop) as (_, chunks):
            return b"".join(chunks)

    return _retry_request(url, send_request)


def _retry_request[T](
    url: str,
    send_request: Callable[[], T],
    get_byte_count: Callable[[], int] = lambda: 0,
    max_attempts: int = _MAX_ATTEMPTS,
) -> T:
    """Call `send_request` until it succeeds, or fails `max_attempts` times without progress."""
    byte_counts = [get_byte_count()]  # bytes downloaded: initially, then after each failed attempt

    def count_stalled_attempts() -> int:
        return len(byte_counts) - 1 - byte_counts.index(max(byte_counts))

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_is_transient),
        after=lambda _: byte_counts.append(get_byte_count()),
        wait=lambda _: _BACKOFF_SECONDS * count_stalled_attempts(),
        stop=lambda _: count_stalled_attempts() >= max_attempts,
        reraise=True,
    )
    try:
        return retrying(send_request)
    except requests.RequestException as error:
        cause = "is unreachable or dropped the connection"
        if error.response is not None:
            cause = f"returned HTTP {error.response.status_code}"
        raise DownloadUnavailableError(f"{urlsplit(url).hostname} {cause}") from None


def _is_transient(error: BaseException) -> bool:
    """Return whether `error` is a connection failure, a rate limit or a server error."""
    if not isinstance(error, requests.RequestException):
        return False
    response = error.response
    return response is None or response.status_code == 429 or response.status_code >= 500


def _fetch_remainder(
    url: str, partial_path: Path, listener: Listener, byte_range: range | None
) -> requests.Response:
    """Make one attempt to append the missing bytes to `partial_path`."""
    byte_count, name = _get_file_size(partial_path), partial_path.name.removesuffix(".partial")
    start, stop = byte_count, None
    if byte_range:
        byte_count = min(byte_count, len(byte_range) - 1)  # an empty range cannot be requested
        start, stop = byte_range[byte_count], byte_range.stop
    with _open_url(url, start, stop) as (response, chunks):
        if response.status_code == 416:  # `partial_path` is complete
            return response
        if response.status_code != 206:  # the server ignored the range
            byte_count = 0
        content_length = int(response.headers.get("Content-Length", 0))
        total = (
            len(byte_range) if byte_range else content_length and byte_count + content_length
        )  # 0 if unknown
        with partial_path.open("ab") as file:
            file.truncate(byte_count)
            for chunk in chunks:
                byte_count += file.write(chunk)
                listener(Downloading(name=name, done=byte_count, total=total))
    if byte_count < total:
        raise requests.ConnectionError(f"received {byte_count} of {total} bytes")
    return response


@contextlib.contextmanager
def _open_url(
    url: str, start: int, stop: int | None, read_timeout: float | None = None
) -> Iterator[tuple[requests.Response, Iterator[bytes]]]:
    """Request the bytes [start, stop), and yield the response and the chunks of its body.

    With a `stop`, the response is a 206 that begins at `start`. Without one it may also be a 200
    with the entire file, or a 416 if no byte follows `start`.
    """
    headers = {"Accept-Encoding": "identity"}
    if start or stop:
        headers["Range"] = f"bytes={start}-{stop - 1 if stop else ''}"
    timeout = (_CONNECT_TIMEOUT_SECONDS, read_timeout or _READ_TIMEOUT_SECONDS)
    with requests.get(url, headers=headers, stream=True, timeout=timeout) as response:
        if start and not stop and response.status_code == 416:
            yield response, iter(())
            return
        response.raise_for_status()
        chunks = response.iter_content(2**16)
        first_chunk = next(chunks, b"")
        if "html" in response.headers.get("Content-Type", "") and first_chunk.lstrip().startswith(
            b"<"
        ):
            raise DownloadUnavailableError(f"{urlsplit(url).hostname} returned a web page instead")
        if stop and _parse_content_range(response)[0] != start:
            raise RangeIgnoredError
        yield response, itertools.chain([first_chunk], chunks)


def _parse_content_range(response: requests.Response) -> tuple[int, int]:
    """Return the offset of a partial response's first byte, and the size of the entire file."""
    match = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", ""))
    if response.status_code != 206 or not match:
        raise RangeIgnoredError
    return int(match[1]), int(match[2])


def _get_file_size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
