"""The on-disk cache of compiled entry points."""

import hashlib
import inspect
import pickle
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

# The packages whose kernels and constants an entry point may use, besides its own.
_SHARED_DIRECTORIES = [Path(__file__).parents[1] / package for package in ("_jit", "_constraints", "_mcmc")]


@cache
def _hash_sources(directory: Path) -> bytes:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(directory.glob("*.py")))).digest()


class _CacheFiles(IndexDataCacheFile):
    """Cache files in which a stale or truncated file is a cache miss."""

    def __init__(self, cache_path: str, filename_base: str, digests: list[bytes]) -> None:
        super().__init__(cache_path, filename_base, source_stamp=None)
        # numba compares the version before it unpickles the index, which names classes that may no longer exist.
        self._version = numba.__version__, digests

    def _load_index(self) -> dict[Any, str]:
        try:
            return super()._load_index()
        except EOFError, pickle.UnpicklingError:
            return {}

    def _load_data(self, name: str) -> Any:
        try:
            return super()._load_data(name)
        except EOFError, pickle.UnpicklingError:
            return None


class EntryCache(FunctionCache):
    """A cache invalidated by a change to any called kernel. numba's default checks only the entry point's file."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        directories = [*_SHARED_DIRECTORIES, Path(inspect.getfile(function)).parent]
        self._cache_file = _CacheFiles(self.cache_path, self._impl.filename_base, [*map(_hash_sources, directories)])
