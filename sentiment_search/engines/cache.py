"""The cache directory of an engine's compiled kernels."""

import functools
import hashlib
from pathlib import Path

from sentiment_search.environment import get_cache_directory

_SHARED_SOURCES = "interface.py", "dropout_rng.py"  # kernels compile in code from these files


@functools.cache
def get_kernel_cache_directory(package_directory: Path) -> Path:
    """Return a cache directory named by the hash of the sources in `package_directory`.

    numba's own cache does not detect a change to a kernel's callees in other files.
    """
    paths = sorted(package_directory.glob("*.py"))
    paths += [package_directory.parent / name for name in _SHARED_SOURCES]
    sources = b"".join(path.read_bytes() for path in paths)
    directory = get_cache_directory() / "kernels" / hashlib.sha256(sources).hexdigest()[:16]
    directory.mkdir(parents=True, exist_ok=True)
    return directory
