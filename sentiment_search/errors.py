"""Exception types: errors that a user can fix, and GPU errors from which a sweep recovers."""

import errno
import os
import shutil
from pathlib import Path

# HDF5, SQLite and TensorFlow raise their own exception types, so the message is matched.
_DISK_FULL_MESSAGES = (os.strerror(errno.ENOSPC), "Disk quota exceeded", "database or disk is full")
_MIN_FREE_BYTES = 2**20


class UserError(Exception):
    """An error whose message gives the cause and the fix. The CLI prints it without a traceback."""


class DownloadUnavailableError(UserError):
    """A download is unreachable or disabled. The caller may fall back to a packaged copy."""


class DeviceError(Exception):
    """A GPU or its driver failed. The process's CUDA context is no longer usable."""


class EngineError(Exception):
    """An engine failed to compile a model, or failed its parity check. Another engine may work."""


def detect_disk_full(
    error: BaseException | None, directory: Path | None = None
) -> UserError | None:
    """Return a `UserError` if `error`'s chain reports a full disk, or `directory` lacks space."""
    while error and not any(message in str(error) for message in _DISK_FULL_MESSAGES):
        error = error.__cause__ or error.__context__
    if not error and not (directory and shutil.disk_usage(directory).free < _MIN_FREE_BYTES):
        return None
    path = getattr(error, "filename2", None) or getattr(error, "filename", None) or directory
    return UserError(
        f"The disk is full{f', at {path}' if path else ''}. Finished trials are kept: free some "
        "space, and run the command again."
    )
