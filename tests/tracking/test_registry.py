import json

import numpy as np
import pytest

import sentiment_search as ss
from sentiment_search.tracking.client import create_client
from sentiment_search.tracking.store_uri import get_tracking_uri
from tests import support

PREDICT_WITHOUT_PACKAGE = """
import json, sys
sys.modules["sentiment_search"] = None  # any import of it now fails
import mlflow
mlflow.set_tracking_uri(sys.argv[1])
model, texts = mlflow.pyfunc.load_model("models:/study@champion"), json.load(sys.stdin)
print(json.dumps({
    "batched": model.predict(texts).to_dict("list"),
    "single": [model.predict([text])["p_positive"][0] for text in texts],
    "example_count": len(model.predict(model.input_example)),
    "outputs": model.metadata.signature.outputs.input_names(),
}))
"""


def test_champion_with_large_vocabulary_predicts_without_this_package():
    study = support.create_study(
        'data = { source = "imdb", allow_packaged_copy = true }\nsearch.baseline = false\n'
        "fixed = { cell = 'gru', units = 16, embedding_dim = 16, vocab_size = 30_000, epochs = 1 }"
    )
    champion = ss.sweep(study).champion
    assert champion.val_accuracy > 0.8
    assert champion.tested_on.endswith("set aside from imdb-train-only")
    assert "test_accuracy" not in create_client().get_model_version("study", "1").tags

    classifier = ss.load_best(study)
    rarest_words = classifier.vocabulary[-300:]
    assert classifier.encode([" ".join(rarest_words)])[0].tolist() == list(range(29_700, 30_000))
    texts = [
        "A wonderful, moving film.",
        "Awful.<br />The worst\x85 don't!",
        "",
        "😀",
        " ".join(rarest_words),
    ]
    process = support.run_python(
        "-c", PREDICT_WITHOUT_PACKAGE, get_tracking_uri(), input=json.dumps(texts)
    )
    assert process.returncode == 0, process.stderr
    output = json.loads(process.stdout)
    assert output["batched"]["label"][:2] == ["positive", "negative"]
    assert output["outputs"] == list(output["batched"]) == ["label", "p_negative", "p_positive"]
    assert output["example_count"] == 2
    for probabilities in (output["single"], classifier.predict(texts)["p_positive"]):
        np.testing.assert_allclose(probabilities, output["batched"]["p_positive"], atol=1e-6)


def test_champion_has_the_configuration_with_the_best_validation_score(swept):
    results = ss.results(swept.study)
    means = results.groupby(["cell", "embedding_init"])["val_accuracy"].transform("mean")
    version = create_client().get_model_version_by_alias("toy", "champion")
    assert version.run_id in set(results["run_id"][means == means.max()])
    assert float(version.tags["test_accuracy"]) > 0.9


def test_predict_accepts_a_string_or_an_empty_list_and_rejects_none(swept):
    model = ss.load_best(swept.study)
    assert model.predict("the film was superb")["label"].tolist() == ["good"]
    assert model.predict([]).shape == (0, 4)
    with pytest.raises(TypeError, match="text 1 is None"):
        model.predict(["fine", None])
