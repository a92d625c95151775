"""The Makefile's choice of interpreter and its environment, tested with stub interpreters."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

ROOT = Path(__file__).parents[1]
# Runs `-c` programs with a patched version, and only simulates venv and pip.
STUB_INTERPRETER = """#!{executable} -IS
import sys, types, os
arguments = [x for x in sys.argv[1:] if x != "-I"]
def write_script(path, text):
    with open(path, "w") as file:
        file.write(text)
    os.chmod(path, 0o755)
if arguments[0] == "-c":
    sys.version_info, sys._base_executable = (3, {minor}, 0), {path!r}
    sys.modules.update(pip=types, ensurepip=types)
    exec(arguments[1])
elif arguments[:2] == ["-m", "venv"]:
    os.makedirs(arguments[2] + "/bin", exist_ok=True)
    write_script(arguments[2] + "/pyvenv.cfg", "")
    for name in ("python", "python3.{minor}", "pip"):
        os.symlink({path!r}, arguments[2] + "/bin/" + name)
else:
    print("pip ran")
    os.makedirs(".venv/lib/python3.{minor}/site-packages/numpy", exist_ok=True)
    write_script(".venv/bin/mrpei", "#!/bin/sh\\necho demo on 3.{minor}")
"""

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")


@pytest.fixture(name="checkout")
def create_checkout(tmp_path):
    """A copy of the build files, beside a PATH directory in which python3 is 3.15."""
    directory = tmp_path / "my checkout"
    shutil.copytree(ROOT / "scripts", directory / "scripts")
    for name in ("Makefile", "pyproject.toml", "constraints.txt", ".python-version"):
        shutil.copy(ROOT / name, directory)
    (tmp_path / "bin").mkdir()
    for name in ("make", "sh", "cat", "rm", "ls", "grep", "touch", "echo"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    create_interpreter(directory, "python3", 15)
    return directory


def create_interpreter(checkout, name, minor):
    path = checkout.parent / "bin" / name
    path.write_text(STUB_INTERPRETER.format(executable=sys.executable, minor=minor, path=str(path)))
    path.chmod(0o755)
    return path


def run_demo(checkout, *arguments, **variables):
    """Run `make demo` with the environment activated, and return its output."""
    path = f"{checkout}/.venv/bin:{checkout.parent}/bin"
    return subprocess.run(
        ["make", "demo", *arguments],
        cwd=checkout,
        env={"PATH": path, **variables},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ).stdout


@pytest.mark.parametrize("name", ["python3.14", "python"])
def test_selects_required_version_and_installs_once(checkout, name):
    create_interpreter(checkout, name, 14)
    assert "demo on 3.14" in run_demo(checkout, PYTHON="python3")
    output = run_demo(checkout)
    assert "demo on 3.14" in output
    assert "pip ran" not in output


def test_rebuilds_environment_of_another_version(checkout):
    subprocess.run([checkout.parent / "bin/python3", "-m", "venv", ".venv"], cwd=checkout)
    (checkout / ".venv/.ready").touch()
    interpreter = create_interpreter(checkout, "custom-python", 14)
    assert "demo on 3.14" in run_demo(checkout, f"PYTHON={interpreter}")


@pytest.mark.parametrize("path", ["bin/python", "bin/mrpei", "lib/python3.14/site-packages/numpy"])
def test_rebuilds_environment_with_missing_file(checkout, path):
    create_interpreter(checkout, "python3.14", 14)
    run_demo(checkout, "PYTHON=python3.14")
    (checkout / ".venv" / path).rename(checkout / "removed")
    assert "demo on 3.14" in run_demo(checkout)
    assert (checkout / ".venv" / path).exists()


def test_rebuilds_copied_environment(checkout):
    create_interpreter(checkout, "python3.14", 14)
    run_demo(checkout)
    copy = shutil.copytree(checkout, checkout.with_name("copy"), symlinks=True)
    assert "pip ran" in run_demo(copy)


def test_names_version_to_install_and_deletes_nothing(checkout):
    (checkout / ".venv").mkdir()
    output = run_demo(checkout)
    assert "pyenv install 3.14" in output
    assert "pip ran" not in output
    assert (checkout / ".venv").exists()


def test_metadata_allows_only_tested_python_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    allowed = SpecifierSet(project["requires-python"]).filter(["3.13", "3.14", "3.15"])
    assert list(allowed) == (ROOT / ".python-version").read_text().split()
