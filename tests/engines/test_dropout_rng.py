import numpy as np
import pytest

from sentiment_search.engines.dropout_rng import compute_threshold, draw_integer


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_masks_have_the_dropout_rate_and_are_uncorrelated_along_each_axis(rate):
    dropped = draw_integer(*np.ogrid[:8, :32, :100, -1:50]) < compute_threshold(rate)
    assert dropped.mean() == pytest.approx(rate, abs=0.002)
    for axis in range(dropped.ndim):
        for shift in (1, 2, 7):
            both_dropped = dropped & np.roll(dropped, shift, axis)
            assert both_dropped.mean() == pytest.approx(rate**2, abs=0.002)
