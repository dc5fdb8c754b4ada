import numpy as np
import pytest

from sentiment_search.study.trial import Hyperparameters
from sentiment_search.training.diagnostics import measure_gap_accuracy, measure_gradient_decay
from tests import support

SIMPLE_RNN = Hyperparameters(
    cell="simple_rnn", bidirectional=False, pooling="last", units=3, embedding_dim=3
)
IDENTITY, ZEROS = np.eye(3), np.zeros(3)


def measure_keyword_model(*, embedding_scale=1, recurrent_scale=1, bias=ZEROS):
    """Return the gap accuracy of an RNN in which each keyword activates only its class's unit."""
    dataset = support.create_dataset(support.generate_reviews(1500))
    is_keyword = [
        [word in keywords for keywords in support.CLASS_KEYWORDS.values()]
        for word in dataset.read_vocabulary("words")
    ]
    embedding = embedding_scale * np.array(is_keyword, float)
    weights = [embedding, IDENTITY, recurrent_scale * IDENTITY, bias, IDENTITY, ZEROS]
    examples = dataset.load_examples("validation", SIMPLE_RNN)
    return measure_gap_accuracy(SIMPLE_RNN, weights, examples)


@pytest.mark.parametrize("recurrent_scale", [0.5, 1.2])
def test_gradient_scales_by_the_recurrent_kernel_at_each_step(recurrent_scale):
    hyperparameters = Hyperparameters(cell="simple_rnn", units=3, embedding_dim=3)
    examples = support.create_dataset().load_examples("validation", hyperparameters)
    # With a zero embedding the state stays at zero, where tanh is linear.
    weights = [np.zeros((examples.vocabulary_size, 3)), IDENTITY, recurrent_scale * IDENTITY, ZEROS]
    norms = measure_gradient_decay(hyperparameters, weights, examples)
    assert len(norms) > 10
    np.testing.assert_allclose(norms, recurrent_scale ** np.arange(len(norms)), rtol=1e-4)


@pytest.mark.parametrize(("recurrent_scale", "expected"), [(1, 1), (0.5, 1 / 3)])
def test_trailing_gap_lowers_accuracy_only_if_the_state_decays(recurrent_scale, expected):
    gap_after, gap_before = measure_keyword_model(recurrent_scale=recurrent_scale)
    assert gap_after[0] == gap_before.min() == 1
    assert gap_after[-1] == pytest.approx(expected, abs=0.03)


def test_gap_accuracy_ignores_a_bias_towards_one_class():
    # The state sums small inputs, where tanh is linear. Every token adds to the first class.
    assert measure_keyword_model(embedding_scale=1e-3, bias=np.array([1e-5, 0, 0])).min() == 1
