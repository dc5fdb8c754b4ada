"""Stops an in-process sweep as `kill -9` would: from some write on, nothing reaches the store."""

import pytest
from mlflow import MlflowClient

import sentiment_search as ss

WRITE_PREFIXES = ("create_", "delete_", "finalize_", "log_", "set_", "update_")


class _Killed(BaseException):
    pass


def sweep_until_killed(study, should_kill):
    """Sweep `study` until `should_kill(method_name, arguments)` holds for a write to MLflow.

    Return whether that happened before the sweep ended.
    """
    is_killed = False

    def intercept(name, method):
        def write(client, *args, **kwargs):
            nonlocal is_killed
            if is_killed := is_killed or should_kill(name, [*args, *kwargs.values()]):
                raise _Killed
            return method(client, *args, **kwargs)

        return write

    with pytest.MonkeyPatch.context() as patch:
        for name, method in vars(MlflowClient).items():
            if name.startswith(WRITE_PREFIXES):
                patch.setattr(MlflowClient, name, intercept(name, method))
        try:
            ss.sweep(study)
        except _Killed:
            return True
    return False
