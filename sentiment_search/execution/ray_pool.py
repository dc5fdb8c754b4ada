"""A pool on a Ray cluster, whose nodes share no file system with the coordinator.

Each task is a Ray task that drives a `LocalPool` on its node. A task holds Ray's resources only
while it runs, and crashes and hangs are handled as in a local sweep.
"""

import contextlib
import dataclasses
import functools
import hashlib
import logging
import os
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ray

from sentiment_search.data.cache import SIZES_FILE, ensure_cache_entry, write_atomically
from sentiment_search.engines.devices import ENGINE_LABELS
from sentiment_search.environment import get_cache_directory
from sentiment_search.errors import UserError
from sentiment_search.events import Notice
from sentiment_search.execution.local_pool import LocalPool
from sentiment_search.execution.pool import DeviceChoice, Pool
from sentiment_search.execution.worker import TaskFailure, TaskOutcome

FileContents = dict[str, bytes]
"""Maps a file's path, relative to a directory, to the file's contents."""
type _Signature = tuple[int, int, int]  # inode, mtime in nanoseconds, size in bytes

_node_pools: dict[tuple[Any, ...], LocalPool] = {}  # holds at most one pool, keyed by its options
_pending_notices: list[Any] = []


class RayPool(Pool):
    """Copies a task's `cache_directories` to its node, and syncs its `work_directory` both ways."""

    def __init__(
        self,
        address: str,
        *,
        cpus_per_task: int,
        gpus_per_task: float | None,
        device: DeviceChoice = "auto",
        use_keras: bool = False,
        max_workers: int | None = None,
    ) -> None:
        """Connect to `address`. If `gpus_per_task` is None, it is 1 on a cluster with GPUs."""
        super().__init__()
        self._exit_stack = contextlib.ExitStack()
        if not ray.is_initialized():
            _connect_to_cluster(address)
            self._exit_stack.callback(ray.shutdown)
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        if gpus_per_task is None:
            gpus_per_task = float(any(node.get("GPU") for node in nodes))
        requested = {"CPU": cpus_per_task, "GPU": gpus_per_task}
        slot_count = sum(
            int(min(node.get(name, 0) / amount for name, amount in requested.items() if amount))
            for node in nodes
        )
        if not slot_count:
            self._exit_stack.close()
            raise UserError(
                f"No node of the Ray cluster has {cpus_per_task} CPUs and {gpus_per_task:g} GPUs "
                "for a trial. Request less with --ray-cpus, --ray-gpus or --device."
            )
        self._address, self._slot_count = address, max_workers or slot_count
        device = device if gpus_per_task else "cpu"
        self._options = {"core_count": cpus_per_task, "device": device, "use_keras": use_keras}
        self._remote_function = ray.remote(
            num_cpus=cpus_per_task, num_gpus=gpus_per_task, max_retries=0, max_calls=0
        )(_run_on_node)
        self._cache_refs: dict[
            str, Any
        ] = {}  # maps a cache entry's path to its Ray object reference
        self._running: dict[int, tuple[Any, Path]] = {}  # slot -> (generator, work directory)

    def open(self) -> Notice:
        """Return a notice that names the devices and the engine. Nodes report any fallback."""
        on_cpu, use_keras = self._options["device"] == "cpu", self._options["use_keras"]
        engine = ENGINE_LABELS["keras" if use_keras else "cpu" if on_cpu else "cuda"]
        devices = f"the {'CPUs' if on_cpu else 'GPUs'} of the Ray cluster at {self._address}"
        return Notice(f"Device: {devices}. Engine: {engine}.", urgent=False)

    def reserve_slots(self, task_count: int) -> int:
        """Return the number of worker slots, at most `task_count`."""
        return min(self._slot_count, task_count)

    def close(self) -> None:
        """Cancel all tasks, and disconnect from the cluster."""
        self.cancel_tasks()
        self._exit_stack.close()

    def _start_task(self, slot: int, task: Any) -> None:
        cache_refs = {}  # Ray does not fetch references that are nested in an argument
        for directory in task.cache_directories:
            name = directory.relative_to(get_cache_directory()).as_posix()
            if name not in self._cache_refs:
                paths = filter(_is_cache_payload, directory.iterdir())
                self._cache_refs[name] = ray.put({path.name: path.read_bytes() for path in paths})
            cache_refs[name] = self._cache_refs[name]
        files = _read_modified_files(task.work_directory, {})
        generator = self._remote_function.remote(
            task, cache_refs, files, _compute_source_digest(), self._options
        )
        self._running[slot] = generator, task.work_directory

    def _stop_task(self, slot: int) -> None:
        ray.cancel(self._running.pop(slot)[0])

    def _receive_messages(self, timeout_seconds: float) -> Iterator[tuple[int, Any]]:
        slots = {generator: slot for slot, (generator, _) in self._running.items()}
        ray.wait(list(slots), timeout=timeout_seconds)
        for generator in ray.wait(list(slots), num_returns=len(slots), timeout=0)[0]:
            slot = slots[generator]
            try:
                message, files = ray.get(next(generator))
            except ray.exceptions.RayError as error:
                cause = f"The Ray task was lost ({type(error).__name__})."
                message, files = TaskFailure(cause=cause, details=str(error), source="worker"), {}
            _write_files(self._running[slot][1], files)
            if isinstance(message, TaskOutcome):
                del self._running[slot]
            yield slot, message


def _connect_to_cluster(address: str) -> None:
    host, _, port = address.rpartition(":")
    try:
        if address != "auto":  # fail fast: Ray would retry for many minutes
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except ray.exceptions.AuthenticationError:
        raise UserError(
            f"The Ray cluster at {address} needs its token. Set RAY_AUTH_TOKEN, or copy "
            "~/.ray/auth_token from its head node."
        ) from None
    except OSError, ValueError, OverflowError:
        raise UserError(
            f'There is no Ray cluster at "{address}". Use the address that `ray start --head` '
            "printed, on a machine of the cluster."
        ) from None


def _run_on_node(
    task: Any,
    cache_refs: dict[str, Any],
    files: FileContents,
    source_digest: str,
    pool_options: dict[str, Any],
) -> Iterator[tuple[Any, FileContents]]:
    """Run `task` on a copy of `files`. Yield each message with the newly modified files."""
    address = ray.util.get_node_ip_address()
    if source_digest != _compute_source_digest():
        cause = f"The node {address} has another version of sentiment_search. Install the same."
        yield TaskFailure(cause=cause, source="user"), {}
        return
    for name, ref in cache_refs.items():  # only a node's first task fetches a cache entry
        ensure_cache_entry(get_cache_directory() / name, functools.partial(_fetch_files, ref))
    with tempfile.TemporaryDirectory() as temporary_directory:
        work_directory, signatures = Path(temporary_directory), dict[str, _Signature]()
        _write_files(work_directory, files)
        _read_modified_files(work_directory, signatures)
        try:
            pool = _get_node_pool(pool_options)
            pool.submit(0, dataclasses.replace(task, work_directory=work_directory))
            for _, message in pool.iter_messages():
                while _pending_notices:
                    yield Notice(f"On {address}: {_pending_notices.pop(0).text}"), {}
                yield message, _read_modified_files(work_directory, signatures)
        except UserError as error:
            yield TaskFailure(cause=f"On {address}: {error}", source="user"), {}
        finally:
            for pool in _node_pools.values():
                pool.cancel_tasks()


def _fetch_files(ref: Any, directory: Path) -> None:
    _write_files(directory, ray.get(ref))


def _get_node_pool(options: dict[str, Any]) -> LocalPool:
    """Return this Ray process's pool, which is reused until `options` or its GPUs change."""
    if (key := (*options.values(), os.environ.get("CUDA_VISIBLE_DEVICES"))) not in _node_pools:
        while _node_pools:
            _node_pools.popitem()[1].close()
        with contextlib.ExitStack() as cleanup_on_error:
            pool = LocalPool(**options, max_workers=1, listener=_pending_notices.append)
            cleanup_on_error.callback(pool.close)
            if (notice := pool.open()).urgent:
                _pending_notices.append(notice)
            _node_pools[key] = pool
            cleanup_on_error.pop_all()
    return _node_pools[key]


@functools.cache
def _compute_source_digest() -> str:
    """Return the SHA-256 of this package's Python sources."""
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256("".join(path.read_text("utf-8") for path in paths).encode()).hexdigest()


def _is_cache_payload(path: Path) -> bool:
    return path.is_file() and path.suffix != ".lock" and path.name != SIZES_FILE


def _read_modified_files(directory: Path, signatures: dict[str, _Signature]) -> FileContents:
    """Return the files in `directory` that differ from their `signatures`, and update those.

    The mtime alone is too coarse: a file that is read while it is written may end with the same.
    """
    files = {}
    for path in directory.rglob("*"):
        name = path.relative_to(directory).as_posix()
        with contextlib.suppress(FileNotFoundError):  # the running task may rename or delete it
            stat = path.stat()
            signature = stat.st_ino, stat.st_mtime_ns, stat.st_size
            if path.is_file() and path.suffix != ".partial" and signatures.get(name) != signature:
                files[name], signatures[name] = path.read_bytes(), signature
    return files


def _write_files(directory: Path, files: FileContents) -> None:
    for name, content in files.items():
        write_atomically(directory / name, content)
