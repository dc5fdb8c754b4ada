"""Opens the store for writing. Only one command at a time may change a study."""

import contextlib
import platform
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import tenacity
from filelock import FileLock, Timeout
from mlflow import MlflowClient

from sentiment_search.environment import get_cache_directory
from sentiment_search.errors import UserError
from sentiment_search.study.schema import Study
from sentiment_search.study.trial import compute_digest
from sentiment_search.tracking import layout
from sentiment_search.tracking.client import create_client
from sentiment_search.tracking.migrations import read_format_version, upgrade_study
from sentiment_search.tracking.opening import open_reader
from sentiment_search.tracking.ownership import validate_owner
from sentiment_search.tracking.reader import StoreReader
from sentiment_search.tracking.recording import open_experiment
from sentiment_search.tracking.store_errors import translate_store_errors
from sentiment_search.tracking.store_uri import (
    get_database_path,
    get_tracking_uri,
    is_store_read_only,
    redact_credentials,
)

_LEASE_RENEWAL_SECONDS, _LEASE_EXPIRY_SECONDS = 20, 120
_MAX_LEASE_ATTEMPTS = 4


class _StudyLockedError(UserError):
    def __init__(self, study_name: str, host: str | None = None) -> None:
        location = f" on {host}" if host else ""
        super().__init__(
            f"A sweep of {study_name} is already running{location}. Wait for it, or stop it."
        )


@contextlib.contextmanager
def open_for_writing(
    study: Study, reader: StoreReader | None = None
) -> Iterator[tuple[StoreReader, Path]]:
    """Lock and upgrade `study`. Yield a reader, and a work directory that persists after a kill.

    `reader` is the result of `open_for_reading`, if any. A missing store is created.
    """
    if is_store_read_only():
        raise UserError(
            f"The MLflow store {get_database_path()} is read-only. Copy it to change it."
        )
    with translate_store_errors():
        reader = reader or open_reader(study.name, create_client())
        assert reader
        with _lock_study(reader.client, study.name) as work_directory:
            validate_owner(reader, study)
            experiment = reader.find_experiment(study.name)
            if experiment and read_format_version(experiment, study.name) < layout.FORMAT_VERSION:
                open_experiment(reader.client, study.name)  # raises if it is deleted
                upgrade_study(reader, experiment, study.name)
            yield reader, work_directory


@contextlib.contextmanager
def _lock_study(client: MlflowClient, study_name: str) -> Iterator[Path]:
    path = get_database_path()
    store_digest = compute_digest(path.name if path else redact_credentials(get_tracking_uri()))
    root = path.parent if path else get_cache_directory()
    work_directory = root / "work" / f"{study_name}-{store_digest}"
    work_directory.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(FileLock(f"{work_directory}.lock", blocking=False))
        except Timeout:
            raise _StudyLockedError(study_name) from None
        if not path:
            stack.enter_context(_hold_lease(client, study_name, work_directory))
        yield work_directory


@contextlib.contextmanager
def _hold_lease(client: MlflowClient, study_name: str, work_directory: Path) -> Iterator[None]:
    """Exclude other hosts, which cannot see the file lock, with a periodically renewed tag.

    Each host writes its own tag before it reads the others', so at most one acquires the lease.
    """
    experiment_id = open_experiment(client, study_name)
    lease_tag = (
        f"{layout.LEASE_TAG_PREFIX}.{compute_digest([platform.node(), str(work_directory)])}"
    )
    released = threading.Event()

    def write_lease() -> None:
        client.set_experiment_tag(experiment_id, lease_tag, f"{platform.node()} @{time.time()}")

    def delete_lease() -> None:
        with contextlib.suppress(Exception):  # the sweep itself reports an unavailable store
            client.delete_experiment_tag(experiment_id, lease_tag)

    # Two hosts that write simultaneously both back off, each for a random time.
    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(_StudyLockedError),
        stop=tenacity.stop_after_attempt(_MAX_LEASE_ATTEMPTS),
        wait=tenacity.wait_random(0, 0.4),
        reraise=True,
    )
    def acquire_lease() -> None:
        write_lease()
        if hosts := _find_other_holders(client.get_experiment(experiment_id).tags, lease_tag):
            delete_lease()
            raise _StudyLockedError(study_name, hosts[0])

    def renew_lease() -> None:
        while not released.wait(_LEASE_RENEWAL_SECONDS):
            with contextlib.suppress(Exception):
                write_lease()

    acquire_lease()
    threading.Thread(target=renew_lease, daemon=True).start()
    try:
        yield
    finally:
        released.set()
        delete_lease()


def _find_other_holders(tags: Mapping[str, str], lease_tag: str) -> list[str]:
    """Return the host names in the unexpired leases among `tags`, except that of `lease_tag`."""
    leases = [
        value.rpartition(" @")
        for name, value in tags.items()
        if name.startswith(layout.LEASE_TAG_PREFIX) and name != lease_tag and value
    ]
    oldest_valid_time = time.time() - _LEASE_EXPIRY_SECONDS
    return [host for host, _, renewal_time in leases if float(renewal_time) > oldest_valid_time]
