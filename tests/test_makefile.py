"""How `make` creates its environment."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests import support

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="there is no make")


def make_environment():
    """Run `make` with a PATH that has uv, a few utilities and whatever the test has put in bin."""
    command = [shutil.which("make"), "-f", support.ROOT / "Makefile", ".venv/bin/python"]
    environment = {"PATH": str(Path("bin").resolve()), "UV_PYTHON_DOWNLOADS": "never"}
    environment |= {"UV_PYTHON_INSTALL_DIR": "managed", "UV_CACHE_DIR": "cache"}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_venv_is_recreated_only_when_python_version_differs():
    shutil.copy(support.ROOT / ".python-version", ".")
    version = Path(".python-version").read_text().strip()
    (python := Path(".venv/bin/python")).parent.mkdir(parents=True)
    python.write_text("#!/bin/sh\necho Python 3.11.9\n")
    python.chmod(0o755)
    Path("bin").mkdir()
    for program in (shutil.which("rm"), shutil.which("cat"), Path(sys.prefix, "bin/uv")):
        Path("bin", Path(program).name).symlink_to(program)
    failed_process = make_environment()
    assert failed_process.returncode
    assert f"Python {version}" in failed_process.stderr

    Path(f"bin/python{version}").symlink_to(os.path.realpath(sys.executable))
    assert make_environment().returncode == 0
    assert f"Python {version}." in subprocess.check_output([".venv/bin/python", "-V"], text=True)
    Path(".venv/marker").touch()
    assert make_environment().returncode == 0
    assert Path(".venv/marker").exists()
