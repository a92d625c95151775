"""A disk cache for kernels that is keyed by every source file a kernel can depend on.

numba keys its cache by the kernel's own file, but compiles the functions and constants of other
files into the same machine code. pip does not delete that cache on an upgrade.
"""

import ast
import hashlib
import pickle
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numpy as np
from numba.core import caching

_PACKAGE_DIRECTORY = Path(__file__).parents[2]


def create_cache(function: Callable[..., Any]) -> Any:
    """Return the cache of a kernel, or a null cache if no cache directory is writable."""
    try:
        return _SourceKeyedCache(function)
    except RuntimeError:
        return caching.NullCache()


@cache
def hash_sources(path: Path) -> str:
    """Hash a module and the package's modules that it imports, directly or transitively."""
    pending, file_digests = [path], {}
    while pending:
        if (current := pending.pop()) not in file_digests:
            file_digests[current], imported_paths = _scan_module(current)
            pending += imported_paths
    parts = [np.__version__, llvmlite.__version__, *sorted(file_digests.values())]
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()[:16]


@cache
def _scan_module(path: Path) -> tuple[str, list[Path]]:
    """Return a file's digest and the paths of the package's modules that it imports."""
    source = path.read_bytes()
    stems = [
        _PACKAGE_DIRECTORY.joinpath(*parts[1:])
        for name in _find_imports(ast.parse(source))
        if (parts := name.split("."))[0] == _PACKAGE_DIRECTORY.name
    ]
    candidates = [x for stem in stems for x in (stem.with_suffix(".py"), stem / "__init__.py")]
    return hashlib.sha256(source).hexdigest(), [x for x in candidates if x.is_file()]


def _find_imports(node: ast.AST) -> Iterator[str]:
    """Yield the dotted names imported at module level. ruff rejects relative imports."""
    match node:
        case ast.Import(names=aliases):
            yield from (alias.name for alias in aliases)
        case ast.ImportFrom(module=str(module), names=aliases):
            yield from (module, *(f"{module}.{alias.name}" for alias in aliases))
        case ast.If(test=ast.Name(id="TYPE_CHECKING"), orelse=[]):
            pass
        case ast.Module() | ast.If() | ast.Try() | ast.ExceptHandler() | ast.With():
            for child in ast.iter_child_nodes(node):
                yield from _find_imports(child)


class _SourceKeyedImplementation(caching.CompileResultCacheImpl):
    """Puts the digest in the file names.

    A digest in the index file alone would not do: numba rewrites the index before the machine
    code, so a concurrent process could read the new index and the old code.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.source_digest = hash_sources(Path(function.__code__.co_filename))
        super().__init__(function)

    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        self.function_name = fullname
        return f"{super().get_filename_base(fullname, abiflags)}.{self.source_digest}"


class _VerifiedCacheFile(caching.IndexDataCacheFile):
    """Treats a damaged or unreadable file as a cache miss.

    Damaged machine code can still unpickle, and would then crash or compute wrong values. So each
    entry holds a checksum, and its own key in case the index points to the wrong file.
    """

    def save(self, key: Any, data: Any) -> None:
        payload = self._dump((key, data))
        super().save(key, (hashlib.sha256(payload).digest(), payload))

    def load(self, key: Any) -> Any:
        with suppress(Exception):  # unpickling damaged bytes can raise any type
            checksum, payload = super().load(key)
            if hashlib.sha256(payload).digest() == checksum:
                saved_key, data = pickle.loads(payload)
                return data if saved_key == key else None
        return None

    def _load_index(self) -> Any:
        with suppress(Exception):
            return dict(super()._load_index())
        return {}


class _SourceKeyedCache(caching.FunctionCache):
    _impl_class = _SourceKeyedImplementation

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _VerifiedCacheFile(self.cache_path, self._impl.filename_base, stamp)

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):  # a full disk costs the next run a compilation, and no more
            for path in Path(self.cache_path).glob(f"{self._impl.function_name}-*.nb[ic]"):
                if self._impl.source_digest not in path.name:
                    path.unlink(missing_ok=True)
            super().save_overload(signature, result)
