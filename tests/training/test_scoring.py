import numpy as np
import pytest
from scipy.special import softmax

from sentiment_search.training.scoring import fit_temperature


@pytest.mark.parametrize("class_count", [2, 4])
def test_temperature_corrects_overconfident_logits(class_count):
    generator = np.random.default_rng(0)
    logits = generator.normal(0, 2, (20_000, class_count))
    labels = (logits + generator.gumbel(size=logits.shape)).argmax(axis=1)
    assert fit_temperature(softmax(3 * logits, axis=1), labels) == pytest.approx(3, rel=0.05)


def test_label_smoothing_bounds_confidence_on_a_small_sample_without_errors():
    logits = np.array([[1.0, 0], [0, 1]] * 9)
    temperature = fit_temperature(softmax(logits, axis=1), logits.argmax(axis=1))
    assert softmax(logits / temperature, axis=1).max() == pytest.approx(19 / 20, abs=1e-3)
