"""How the kernels of fitting are compiled, and the uniform draws that they share."""

import inspect
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numba import njit

# Not all of fastmath: an impossible record must keep its log-likelihood of minus infinity.
_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "arcp", "nsz"},
    "no_cfunc_wrapper": True,
}
_CALLED_FROM_PYTHON: dict[str, Any] = {"cache": True, "nogil": True, "_nrt": True}
_CALLED_FROM_KERNELS: dict[str, Any] = {"no_cpython_wrapper": True, "_nrt": False}
kernel = njit(**_OPTIONS, **_CALLED_FROM_PYTHON)
inner = njit(**_OPTIONS, **_CALLED_FROM_KERNELS)
"""For what only kernels call, and that allocates nothing: it has no way in from Python and counts
no references, so it both compiles and runs much sooner."""


def version_of(*called: Any) -> int:
    """A checksum of the files that define these kernels, for their caller to close over.

    Numba's cache notices changes to a kernel's own file and closure, but not to what it calls.
    """
    files = [Path(inspect.getfile(each.py_func)) for each in called]
    return zlib.crc32(b"".join(file.read_bytes() for file in files))


@inner
def new_key(rng: np.random.Generator) -> np.uint64:
    return np.uint64(rng.random() * 2.0**53) << np.uint64(11)


@inner
def uniform(key: np.uint64, index: int) -> float:
    """One of a key's uniforms, by SplitMix64: unlike the generator's, a loop of them vectorises."""
    bits = key + np.uint64(index) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11))) * 2.0**-53
