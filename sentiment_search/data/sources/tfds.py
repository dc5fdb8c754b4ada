"""Any labelled text dataset in TensorFlow Datasets (TFDS)."""

import dataclasses
import re
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import pandas as pd

from sentiment_search.data.sources.base import SourceTexts, stat_files
from sentiment_search.data.tables.columns import ColumnSpec
from sentiment_search.data.tables.rows import TableReader
from sentiment_search.environment import hide_modules, suppress_native_stderr
from sentiment_search.errors import UserError

TFDS_PREFIX = "tfds:"
_TEST_SPLIT_NAMES = ("test", "validation", "dev")


def import_backend() -> ModuleType:
    """Import `tfds_backend`, and so TensorFlow, without Keras and without start-up logs."""
    with suppress_native_stderr(), hide_modules("keras"):
        from sentiment_search.data.sources import tfds_backend

        tfds_backend.initialize_devices()
    return tfds_backend


@dataclass(frozen=True, kw_only=True)
class TfdsSource:
    """The dataset `name`, such as `ag_news_subset` or `glue/sst2`."""

    name: str
    data_dir: Path
    columns: ColumnSpec
    offline: bool

    def compute_fingerprint(self) -> object:
        """Return the name, the requested columns and the metadata of the prepared versions."""
        directory = self.data_dir / re.split("[/:]", self.name)[0]
        names = [self.name, self.columns.text, self.columns.label, self.columns.group]
        return [*names, stat_files(directory.glob("**/dataset_info.json"))]

    def prepare_files(self) -> None:
        """Download and prepare the dataset, unless it is in `data_dir`."""
        backend = import_backend()
        if backend.find_prepared_builder(self.name, self.data_dir):
            return
        if self.offline:
            raise UserError(
                f"{self.name} is not in {self.data_dir}, and downloads are disabled. Check its "
                "name; then run `sentiment-search fetch` on a machine with network access, and "
                "copy that directory here."
            )
        backend.download_dataset(self.name, self.data_dir)

    def read_texts(self) -> SourceTexts:
        """Return the `train` split, and for tests the first labelled one of `_TEST_SPLIT_NAMES`."""
        backend = import_backend()
        builder = backend.find_prepared_builder(self.name, self.data_dir)
        if "train" not in (split_names := list(builder.info.splits)):
            raise UserError(f"{self.name} has no train split, only {', '.join(split_names)}.")
        keys = zip(("text", "label"), builder.info.supervised_keys or (), strict=False)
        default_names = {role: key for role, key in keys if isinstance(key, str)}
        columns = dataclasses.replace(self.columns, default_names=default_names)

        def extract_texts(table: pd.DataFrame, split_name: str) -> SourceTexts:
            reader = TableReader(table, columns, columns.roles, "utf-8")
            reader.notes.source_name = f"{self.name}'s {split_name} split"
            return SourceTexts.from_readers([reader])

        texts = extract_texts(backend.read_table(builder, "train"), "train")
        for split_name in (name for name in _TEST_SPLIT_NAMES if name in split_names):
            table = backend.read_table(builder, split_name)
            if table.iloc[:, texts.column_indices["label"]].notna().any():  # GLUE hides test labels
                return texts.attach_test_set(extract_texts(table, split_name))
        return texts
