"""Compilation of kernels: on first use, once for all shapes, and cached on disk."""

import atexit
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
from numba.core import event
from numba.core.ccallback import CFunc
from numba.extending import register_jitable

from mrpei.core.numerics.kernel_cache import create_cache

# No `fastmath`. With it, code that has just been compiled and code from the cache round
# differently, and the same seed gives other numbers on a first run.
NUMBA_OPTIONS: dict[str, Any] = {"error_model": "numpy"}


def compile_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function on first use, cache it on disk, and let it run without the GIL."""
    dispatcher = numba.njit(nogil=True, **NUMBA_OPTIONS)(function)
    dispatcher._cache = create_cache(function)
    return cast(F, dispatcher)


@cache
def compile_callback(function: Callable[..., int], signature: Any) -> Any:
    """Compile a function to a C callback with the given signature, and cache it on disk."""
    callback: Any = CFunc(
        function, (signature.args, signature.return_type), {}, dict(NUMBA_OPTIONS)
    )
    callback._cache = create_cache(function)
    callback.compile()
    return callback


def inline_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a small function into the kernels that call it. Python can't call it."""
    return cast(F, register_jitable(forceinline=True, **NUMBA_OPTIONS)(function))


class _CompilationListener(event.Listener):
    def __init__(self, callback: Callable[[], None]) -> None:
        self._pending = [callback]

    def on_start(self, compilation: Any) -> None:
        module = compilation.data["dispatcher"].py_func.__module__ or ""  # PyTensor's may have none
        if self._pending and module.startswith("mrpei."):
            self._pending.pop()()

    def on_end(self, compilation: Any) -> None:
        pass


@contextmanager
def notify_on_compile(callback: Callable[[], None]) -> Iterator[None]:
    """Call `callback` once if a kernel has to be compiled because the cache lacks it."""
    with event.install_listener("numba:compile", _CompilationListener(callback)):
        yield


def ensure_pytensor_cache() -> None:
    """Give PyTensor a temporary directory if its default is read-only. Call before importing it."""
    default = Path(os.path.expanduser("~"), ".pytensor")  # noqa: PTH111 (pathlib raises without a home)
    if "pytensor" in sys.modules or os.access(default, os.W_OK):
        return
    if os.access(default.parent, os.W_OK) and not os.access(default, os.F_OK):
        return
    directory = tempfile.mkdtemp(prefix="mrpei-pytensor-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    # The last value of a flag applies, so the user's own base_compiledir takes precedence.
    user_flags = os.environ.get("PYTENSOR_FLAGS", "")
    os.environ["PYTENSOR_FLAGS"] = f"base_compiledir={directory},{user_flags}"
