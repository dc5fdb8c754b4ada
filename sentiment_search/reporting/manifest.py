"""Replaces a report on disk. A checksum manifest distinguishes report files from user files."""

import hashlib
import shutil
import tempfile
from pathlib import Path

from sentiment_search.errors import UserError
from sentiment_search.reporting.formatting import format_list
from sentiment_search.tracking.migrations import upgrade_report_manifest

_MANIFEST_FILE = ".report-files"


def replace_report(source: Path, destination: Path) -> None:
    """Replace the previous report in `destination` with the files in `source`.

    Raises `UserError` if that would overwrite a file that the user has created or edited.
    """
    names = sorted(path.name for path in source.iterdir())
    destination.mkdir(parents=True, exist_ok=True)
    # Files are staged and then renamed, since a partly written file would look like a user's edit.
    with tempfile.TemporaryDirectory(prefix=".report-", dir=destination) as temporary:
        staging = Path(temporary)
        for name in names:
            shutil.copyfile(source / name, staging / name)
        manifest = "".join(f"{name}\t{_compute_checksum(source / name)}\n" for name in names)
        (staging / _MANIFEST_FILE).write_text(manifest, "utf-8")

        previous_names = _find_unmodified_files(destination)
        existing_names = {name for name in names if (destination / name).exists()}
        if conflicts := sorted(existing_names - previous_names):
            raise UserError(
                f"{destination} has files that no report wrote, or that were edited since: "
                f"{format_list(conflicts)}. Move them, or name another directory with --out."
            )
        # Delete, replace the manifest, then add: a killed process leaves no unlisted report file.
        for name in previous_names:
            (destination / name).unlink()
        for name in (_MANIFEST_FILE, *names):
            (staging / name).replace(destination / name)


def _find_unmodified_files(directory: Path) -> set[str]:
    """Return the names of the files in `directory` that match their checksum in its manifest."""
    manifest, names = directory / _MANIFEST_FILE, set()
    upgrade_report_manifest(manifest)
    for line in manifest.read_text("utf-8").splitlines() if manifest.is_file() else []:
        name, _, checksum = line.partition("\t")
        path = directory / Path(name).name
        if path.is_file() and checksum == _compute_checksum(path):
            names.add(path.name)
    return names


def _compute_checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
