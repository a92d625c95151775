import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import mrpei

KERNEL = """
from mrpei.core.numerics.compiling import compile_kernel
from mrpei.probe_term import compute_term

@compile_kernel
def compute_kernel(x):
    return compute_term(x)
"""
TERM = """
from mrpei.core.numerics.compiling import inline_kernel
from mrpei import probe_constant

@inline_kernel
def compute_term(x):
    return x * probe_constant.FACTOR + {offset}
"""
PROGRAM = """
from mrpei.probe_kernel import compute_kernel
print(compute_kernel(10), sum(compute_kernel.stats.cache_hits.values()))
"""


@pytest.fixture(name="package")
def create_package(tmp_path):
    """A copy of the package, with a kernel that depends on two other modules."""
    directory = tmp_path / "mrpei"
    shutil.copytree(
        Path(mrpei.__file__).parent, directory, ignore=shutil.ignore_patterns("__pycache__")
    )
    (directory / "probe_kernel.py").write_text(KERNEL)
    (directory / "probe_term.py").write_text(TERM.format(offset=0))
    (directory / "probe_constant.py").write_text("FACTOR = 2")
    return directory


def run_kernel(package, **variables):
    """Return the kernel's value and its number of cache hits, from a new process."""
    environment = {key: x for key, x in os.environ.items() if key != "NUMBA_CACHE_DIR"}
    output = subprocess.check_output(
        [sys.executable, "-B", "-c", PROGRAM], cwd=package.parent, env=environment | variables
    )
    return tuple(map(int, output.split()))


def test_cache_is_invalidated_by_transitive_imports_only(package):
    assert run_kernel(package) == (20, 0)
    (package / "api/checking.py").write_text("# The kernel does not import this module.")
    assert run_kernel(package) == (20, 1)
    (package / "probe_term.py").write_text(TERM.format(offset=1))
    assert run_kernel(package) == (21, 0)
    (package / "probe_constant.py").write_text("FACTOR = 3")
    assert run_kernel(package) == (31, 0)
    assert len(list(package.rglob("probe_kernel*.nbc"))) == 1


def test_kernel_compiles_without_writable_cache_directory(package):
    # A regular file in each directory's position blocks root too, which permission bits do not.
    blocker = package / "__pycache__"
    blocker.touch()
    variables = {"HOME": str(blocker), "XDG_CACHE_HOME": str(blocker)}
    assert run_kernel(package, **variables) == (20, 0)


def test_damaged_cache_file_is_recompiled_and_replaced(package):
    run_kernel(package)
    (index_path,) = package.rglob("probe_kernel*.nbi")
    index_path.write_bytes(index_path.read_bytes()[:40])
    assert run_kernel(package) == (20, 0)
    # Zeros inside the machine code leave the pickle valid.
    (data_path,) = package.rglob("probe_kernel*.nbc")
    data = bytearray(data_path.read_bytes())
    data[200:400] = bytes(200)
    data_path.write_bytes(data)
    assert run_kernel(package) == (20, 0)
    assert run_kernel(package) == (20, 1)
