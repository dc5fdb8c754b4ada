import contextlib

import pytest

from sentiment_search.execution.local_pool import LocalPool


@pytest.fixture(scope="module")
def _shared_pool():
    """Give all sweeps of a module one pool, so that its worker and TensorFlow start only once."""
    with (
        contextlib.closing(LocalPool(device="cpu", max_workers=1)) as pool,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(pool, "close", pool.cancel_tasks)
        for module in ("sweep", "plan_status"):
            patch.setattr(f"sentiment_search.search.{module}.LocalPool", lambda **_: pool)
        yield
