import hashlib
import os
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from sentiment_search import UserError
from sentiment_search.data.vectors.bert import locate_bert
from tests import support

PIECES = ["[PAD]", "[UNK]", "film", "super", "##b", "cafe", "'", "s"]
MATRIX = np.arange(32, dtype=np.float16).reshape(8, 4)


@pytest.fixture(autouse=True)
def _write_tiny_bert():
    Path("tiny").mkdir()
    Path("tiny/vocab.txt").write_text("\n".join(PIECES) + "\n")
    tensors = {"bert.embeddings.word_embeddings.weight": MATRIX, "other": MATRIX[:2]}
    save_file(tensors, "tiny/model.safetensors")


def locate_model(name="tiny", min_dimension=4):
    study = support.create_study(f'data = {{ source = "imdb", bert = "{name}" }}')
    return locate_bert(study, min_dimension, offline=True, listener=print)


def test_word_vector_is_the_mean_of_its_pieces_and_unknown_words_are_skipped():
    vectors = dict(locate_model().read_vectors(["[UNK]", "film", "superb", "café", "'s", "zebra"]))
    piece_ids = {"film": [2], "superb": [3, 4], "café": [5], "'s": [6, 7]}
    expected = {word: MATRIX[ids].mean(axis=0) for word, ids in piece_ids.items()}
    np.testing.assert_equal(vectors, expected)


def test_digest_changes_with_the_weights():
    original_digest = locate_model().digest
    save_file({"embeddings.word_embeddings.weight": MATRIX + 1}, "tiny/model.safetensors")
    assert locate_model().digest != original_digest


def test_invalid_models_raise_specific_errors():
    with pytest.raises(UserError, match="tiny has at most 4 dimensions"):
        locate_model(min_dimension=5)
    with pytest.raises(UserError, match=r"is not a directory.*downloads are disabled"):
        locate_model("nobody/nothing")
    os.truncate("tiny/model.safetensors", 100)
    with pytest.raises(UserError, match="not a valid BERT model"):
        locate_model()


def test_hub_model_is_downloaded_once_and_then_works_offline(server):
    for file in Path("tiny").iterdir():
        server.files[f"/some/bert/resolve/main/{file.name}"] = file.read_bytes()
    server.headers = lambda body: {
        "ETag": hashlib.sha1(body).hexdigest(),
        "X-Repo-Commit": "a" * 40,
    }
    support.create_study('data = { source = "imdb", bert = "some/bert" }')
    support.create_study('data = { source = "imdb", bert = "no/such" }', "other")
    script = (
        "import sentiment_search as ss\n"
        "from sentiment_search.data.vectors.bert import locate_bert\n"
        "study, listener = ss.load_study('study'), lambda _: None\n"
        "for offline in (False, True):\n"
        "    bert = locate_bert(study, 4, offline=offline, listener=listener)\n"
        "    print(dict(bert.read_vectors(['film']))['film'][0])\n"
        "locate_bert(ss.load_study('other'), 4, offline=False, listener=listener)"
    )
    result = support.run_python("-c", script, env=os.environ | {"HF_ENDPOINT": server.url})
    assert result.stdout.split() == ["8.0", "8.0"], result.stderr
    assert "the download from the Hugging Face Hub failed" in result.stderr.splitlines()[-1]
