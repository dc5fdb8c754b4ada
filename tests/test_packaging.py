"""The wheel and the public API."""

import inspect
import os
import shutil
import zipfile
from pathlib import Path

import sentiment_search as ss
from tests import support


def test_wheel_runs_outside_checkout(swept, tmp_path):
    build_process = support.run_python(
        "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=support.ROOT
    )
    assert build_process.returncode == 0, build_process.stderr
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(install_directory := tmp_path / "installed")
    project = shutil.copytree(swept.directory, tmp_path / "project")
    script = (
        "import sentiment_search as ss; print(ss.__file__); print(ss.load_study('quick').file)\n"
        "print(ss.plan(ss.init('mine')).total); ss.write_report(ss.load_study('toy'))"
    )
    process = support.run_python(
        "-c", script, cwd=project, env=os.environ | {"PYTHONPATH": str(install_directory)}
    )
    assert process.returncode == 0, process.stderr
    package_path, study_path, trial_count = process.stdout.splitlines()
    assert Path(package_path).is_relative_to(install_directory)
    assert Path(study_path).is_relative_to(install_directory)
    assert trial_count == "24"


def test_public_annotations_evaluate():
    """Python evaluates them on demand, so a name imported only for typing would raise here."""
    functions = [getattr(ss, name) for name in ss.__all__]
    for public_class in list(filter(inspect.isclass, functions)):
        functions += [value for name, value in vars(public_class).items() if name[0] != "_"]
    for function in filter(inspect.isfunction, functions):
        assert "->" in str(inspect.signature(function))
