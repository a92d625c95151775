"""The declared lower bounds are the versions that the tests run with."""

import re
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]


def read_constraints():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    return [line for line in lines if not line.startswith("#")]


def test_lower_bounds_are_the_tested_versions():
    pins = (line.split("==") for line in read_constraints())
    tested_versions = {canonicalize_name(name): version for name, version in pins}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for text in project["dependencies"] + project["optional-dependencies"]["dask"]:
        requirement = Requirement(text)
        lower_bounds = [x.version for x in requirement.specifier if x.operator == ">="]
        assert lower_bounds == [tested_versions[canonicalize_name(requirement.name)]], text


def test_constraints_hold_only_names_and_versions():
    assert [line for line in read_constraints() if not re.fullmatch(r"[\w.-]+==[\w.]+", line)] == []
