from pathlib import Path

import pytest

import sentiment_search as ss
from sentiment_search.tracking.api_reader import ApiReader
from sentiment_search.tracking.ownership import record_owner, validate_owner


def test_copy_of_shipped_study_has_the_same_owner_until_it_is_edited():
    shipped_study, reader, copy_path = ss.load_study("quick"), ApiReader(), Path("quick.toml")
    record_owner(reader.client, reader.client.create_experiment("quick"), shipped_study)
    copy_path.write_bytes(shipped_study.file.read_bytes())
    validate_owner(reader, ss.load_study(copy_path))
    copy_path.write_text(shipped_study.written.replace("seeds = [1]", "seeds = [2]"))
    with pytest.raises(ss.UserError, match="belongs to"):
        validate_owner(reader, ss.load_study(copy_path))
