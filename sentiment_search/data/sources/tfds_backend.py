"""All calls to TensorFlow Datasets (TFDS). Import this module with `tfds.import_backend`."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import pandas as pd
import tensorflow as tf
import tensorflow_datasets as tfds
from filelock import FileLock
from tensorflow_datasets.core import read_only_builder, registered
from tensorflow_datasets.core.download import downloader

from sentiment_search.data.downloads import fetch_file
from sentiment_search.environment import get_cache_directory
from sentiment_search.errors import UserError
from sentiment_search.study.trial import compute_digest

_DRIVE_TIMEOUT_SECONDS = 20


def initialize_devices() -> None:
    """Make TensorFlow probe its devices now, which is when it logs a missing GPU."""
    tf.config.list_logical_devices()


def find_prepared_builder(name: str, data_dir: Path) -> Any:
    """Return a read-only builder for the dataset `name`, or None if it is not in `data_dir`."""
    try:
        return read_only_builder.builder_from_files(name, data_dir=data_dir)
    except registered.DatasetNotFoundError:
        return None
    except ValueError as error:
        raise UserError(f"tfds:{name}: {str(error).strip().splitlines()[0]}") from None


def download_dataset(name: str, data_dir: Path) -> None:
    """Download and prepare the dataset `name` in `data_dir`."""
    try:
        with patch_downloader():
            tfds.builder(name, data_dir=data_dir).download_and_prepare()
    except Exception as error:  # each dataset's builder runs arbitrary code
        cause = str(error).strip().partition("\n")[0][:300]
        raise UserError(
            f"TensorFlow Datasets could not prepare {name} ({type(error).__name__}: {cause}). "
            "Check the name in its catalogue, and the network."
        ) from None


def prepare_from_archive(name: str, data_dir: Path, archive_path: Path) -> None:
    """Prepare the dataset `name` in `data_dir` from `archive_path`, without a download."""
    config = tfds.download.DownloadConfig(manual_dir=archive_path.parent, try_download_gcs=False)
    try:
        tfds.builder(name, data_dir=data_dir).download_and_prepare(download_config=config)
    except tfds.download.download_manager.NonMatchingChecksumError:
        raise UserError(
            f"{archive_path} is corrupt: its checksum is wrong. "
            "Delete it, and run the command again."
        ) from None


def read_arrays(directory: Path, split_names: list[str]) -> list[dict[str, Any]]:
    """Return each of `split_names` of the dataset in `directory`, as an array per feature."""
    try:
        builder = tfds.builder_from_directory(directory)
        return list(tfds.as_numpy(builder.as_dataset(split=split_names, batch_size=-1)))
    except (tf.errors.OpError, OSError, ValueError) as error:
        raise UserError(
            f"The dataset in {directory} is corrupt ({type(error).__name__}). "
            "Delete that directory, and run the command again."
        ) from None


def read_table(builder: Any, split_name: str) -> pd.DataFrame:
    """Return a split's scalar features, with class labels as names. Nested keys join as `a/b`."""
    flatten = tfds.core.utils.flatten_nest_dict
    features = flatten(_to_nested_dict(builder.info.features))
    names = [name for name, feature in features.items() if feature.shape == ()]
    dataset = builder.as_dataset(split=split_name).map(lambda row: [flatten(row)[n] for n in names])
    batches = [
        pd.DataFrame(dict(zip(names, columns, strict=True)))
        for columns in dataset.batch(10_000).as_numpy_iterator()
    ]
    table = pd.concat(batches, ignore_index=True)
    for name in names:
        if isinstance(features[name], tfds.features.ClassLabel):
            table[name] = table[name].map(dict(enumerate(features[name].names)))
    return table


def _to_nested_dict(feature: Any) -> Any:
    if isinstance(feature, tfds.features.FeaturesDict):
        return {name: _to_nested_dict(child) for name, child in sorted(feature.items())}
    return feature


def patch_downloader() -> contextlib.AbstractContextManager[object]:
    """Route TFDS's downloads through `fetch_file`. TFDS has no timeout, and does not resume."""
    original_open_url = downloader._open_url

    def open_url(url: str, **options: Any) -> Any:
        if url.startswith("http") and not downloader._DRIVE_URL.match(url):
            return _open_download(url)
        # TFDS handles Google Drive's confirmation page.
        return original_open_url(url, **options, timeout=_DRIVE_TIMEOUT_SECONDS)

    return mock.patch.object(downloader, "_open_url", open_url)


@contextlib.contextmanager
def _open_download(url: str) -> Iterator[tuple[Any, Iterable[bytes]]]:
    """Download `url` to the cache, and yield the response and the chunks of its body."""
    partial_path = get_cache_directory() / "downloads" / f"{compute_digest(url)}.partial"
    partial_path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{partial_path}.lock"):
        response = fetch_file(url, partial_path, lambda _: None)
        with partial_path.open("rb") as file:
            yield response, iter(lambda: file.read(2**20), b"")
        partial_path.unlink()
