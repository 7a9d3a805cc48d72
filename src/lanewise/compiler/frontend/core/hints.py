"""Hints for errors: what to write in place of other libraries' calls and names."""

from __future__ import annotations

import sys
from types import ModuleType

import numpy as np

from lanewise.compiler.frontend.core.errors import SourceError
from lanewise.compiler.source.libraries import is_helper

EQUIVALENTS = {
    "numpy.allclose(a, b)": "np.isclose(a, b).all()",
    "numpy.append(a, b)": "np.concatenate((a, b))",
    "numpy.array_equal(a, b)": "(a == b).all()",
    "numpy.ascontiguousarray(m)": "m.copy()",
    "numpy.average(a, weights=b)": "(a * b).sum() / b.sum()",
    "numpy.column_stack((a, b))": "np.stack((a, b), axis=1)",
    "numpy.count_nonzero(a)": "(a != 0).sum()",
    "numpy.cumulative_sum(a)": "a.cumsum()",
    "numpy.diff(a)": "a[1:] - a[:-1]",
    "numpy.digitize(a, b)": "np.searchsorted(b, a, side='right')",
    "numpy.expand_dims(a, 0)": "a[None]",
    "numpy.flip(a)": "a[::-1]",
    "numpy.fliplr(m)": "m[:, ::-1]",
    "numpy.flipud(m)": "m[::-1]",
    "numpy.inner(a, b)": "np.dot(a, b)",
    "numpy.isin(x, a)": "x in a",
    "numpy.isneginf(x)": "x == -np.inf",
    "numpy.isposinf(x)": "x == np.inf",
    "numpy.matrix_transpose(m)": "m.T",
    "numpy.median(a)": "np.sort(a)[(len(a) - 1) // 2 : len(a) // 2 + 1].mean()",
    "numpy.nansum(a)": "np.where(np.isnan(a), 0, a).sum()",
    "numpy.partition(a, 1)": "np.sort(a)",
    "numpy.ptp(a)": "a.max() - a.min()",
    "numpy.roll(a, 1)": "np.concatenate((a[-1:], a[:-1]))",
    "numpy.size(a)": "a.size",
    "numpy.swapaxes(m, 0, 1)": "m.transpose(1, 0)",
    "numpy.take(a, 1)": "a[1]",
    "numpy.tensordot(m, m, 1)": "np.einsum('ij,jk', m, m)",
    "numpy.vdot(a, b)": "np.dot(np.conj(a), b)",
    "numpy.linalg.matmul(m, m)": "m @ m",
    "numpy.linalg.matrix_norm(m)": "np.linalg.norm(m)",
    "numpy.linalg.matrix_power(m, 2)": "m @ m",
    "numpy.linalg.multi_dot((m, m, m))": "m @ m @ m",
    "numpy.linalg.outer(a, b)": "np.outer(a, b)",
    "numpy.linalg.trace(m)": "np.trace(m)",
    "numpy.linalg.vector_norm(a)": "np.linalg.norm(a)",
    "builtins.sorted(a)": "np.sort(a)",
}
"""Calls that a kernel can't make, and what it can write for them. The tests run both."""

_ON_THE_HOST = "It works only on the host. Call it outside the kernel."

NO_GROWTH = (
    "A list can't change in a kernel. Keep the items in an array of a fixed size, with a count, "
    "as the Stack in docs/helpers.md does."
)

_ADVICE = {
    "numpy": {
        "argwhere bincount compress delete extract flatnonzero intersect1d nonzero setdiff1d "
        "setxor1d trim_zeros union1d unique unique_all unique_counts unique_inverse "
        "unique_values": ("The size of its result depends on the elements. Loop over them."),
        "bartlett blackman diag_indices geomspace hamming hanning indices kaiser linspace logspace "
        "tri tril_indices triu_indices": "Make the array outside the kernel, and pass it in.",
        "errstate from_dlpack fromfile fromregex genfromtxt get_include get_printoptions "
        "getbufsize geterr geterrcall info load loadtxt memmap printoptions save savetxt savez "
        "savez_compressed set_printoptions setbufsize seterr seterrcall show_config "
        "show_runtime": _ON_THE_HOST,
        "array2string array_repr array_str": "Give the array to print(), or to an f-string.",
        "apply_along_axis frompyfunc fromfunction vectorize": "Call your function in a loop.",
        "copyto": "Assign to a slice, as in a[...] = b.",
        "matrix asmatrix bmat": "Use an array with two axes, and @.",
        "ndarray": "Make an array with np.empty(shape, dtype).",
        "ndenumerate nditer": "Loop over np.ndindex(a.shape).",
    },
    "builtins": {
        "dict": "Use a named tuple or a dataclass.",
        "set frozenset": "Use a tuple or an array, which `in` can search.",
        "compile eval exec": "Make a function with it outside the kernel, and call that.",
        "breakpoint input open": _ON_THE_HOST,
        "id": "To compare two objects, use `is`.",
    },
    "_heapq": {"heapify heappop heappush heappushpop heapreplace": NO_GROWTH},
    "_sitebuiltins": {"Quitter": "`return` ends the work-item."},
    "sys": {"exit": "`return` ends the work-item."},
    "math": {"fsum": "Use an array's .sum(), which loses few digits, but isn't exact."},
}
"""By module, and by the functions' names."""

_NUMBA_CUDA = {
    "grid": "lw.global_id(axis)",
    "gridsize": "lw.global_size(axis)",
    "threadIdx": "lw.local_id(axis)",
    "blockIdx": "lw.group_id(axis)",
    "blockDim": "lw.group_size(axis)",
    "gridDim": "lw.num_groups(axis)",
    "shared": "lw.shared(shape, dtype)",
    "local": "lw.private(shape, dtype)",
    "const": "the global array itself",
    "syncthreads": "lw.barrier()",
    "threadfence": "lw.fence()",
    "atomic": "lw.atomic",
    "warpsize": "lw.subgroup.size()",
    "laneid": "lw.subgroup.lane()",
    "shfl_sync": "lw.subgroup.shuffle(value, lane)",
    "shfl_up_sync": "lw.subgroup.shuffle_up(value, delta)",
    "shfl_down_sync": "lw.subgroup.shuffle_down(value, delta)",
    "shfl_xor_sync": "lw.subgroup.shuffle_xor(value, mask)",
    "ballot_sync": "lw.subgroup.ballot(condition)",
    "any_sync": "lw.subgroup.any(condition)",
    "all_sync": "lw.subgroup.all(condition)",
}


def check_name(owner: object, name: str) -> None:
    """Reject `numba.cuda`'s stubs, which would otherwise compile and then fail at run time."""
    if isinstance(owner, ModuleType) and owner.__name__ == "numba.cuda" and name in _NUMBA_CUDA:
        problem = f"a kernel can't use Numba's cuda.{name}"
        raise SourceError(AttributeError, problem, f"Use {_NUMBA_CUDA[name]}.")


def for_attribute(kind: type, name: str) -> str:
    """The hint for an attribute that a kernel can't use."""
    is_change = kind is list and name in set(vars(list)) - set(vars(tuple)) - {"copy"}
    return NO_GROWTH if is_change else ""


def for_index(thing: object) -> str:
    """The hint for an object that a kernel can't index."""
    if thing is np.r_:
        return "In place of np.r_[0, w], write np.concatenate(([0], w))."
    if thing is np.c_:
        return "In place of np.c_[a, b], write np.stack((a, b), axis=1)."
    return ""


def is_jitted(thing: object) -> bool:
    """Whether it is a Numba dispatcher."""
    return type(thing).__module__.startswith("numba.") and hasattr(thing, "py_func")


def for_call(thing: object) -> str:
    """The hint for a function that a kernel can't call."""
    name = getattr(thing, "__name__", type(thing).__name__)
    owner = getattr(thing, "__self__", thing)
    home = getattr(thing, "__module__", None) or type(owner).__module__
    package = home.partition(".")[0]
    if is_jitted(thing):
        return "A helper is a plain function: leave out Numba's decorator."
    if hasattr(thing, "over") and not isinstance(thing, type):
        return "It is a kernel. To call it as a helper, leave out its decorator."
    if isinstance(thing, np.vectorize):
        return "Call the function that it was made from, on one element at a time."
    if f"{home}.".startswith(("random.", "_random.", "numpy.random.")):
        return "Use lw.random, as in lw.random.uniform(seed, (i, step))."
    if package == "lanewise":
        return _for_ours(name)
    if not isinstance(owner, np.ufunc) or owner is thing:
        for call, instead in EQUIVALENTS.items():
            if call.startswith(f"{home}.{name}("):
                shown = call.replace("numpy.", "np.").removeprefix("builtins.")
                return f"In place of {shown}, write {instead}."
        for names, advice in _ADVICE.get(home, {}).items():
            if name in names.split():
                return advice
    if package == "numpy":
        return "Write it as a loop, or compute it outside the kernel and pass the result in."
    if package == "itertools":
        return "Write it as a generator function."
    if is_helper(getattr(thing, "__wrapped__", None)) and package not in sys.stdlib_module_names:
        return "A helper is a plain function: leave out its decorator."
    return ""


def _for_ours(name: str) -> str:
    if name.removesuffix("_like") in ("empty", "zeros", "ones", "full", "asarray"):
        return f"lw.{name} works only on the host. For a small array in a kernel, use np.{name}."
    if name in ("sum", "min", "max", "cumsum"):
        return f"lw.{name} launches kernels of its own. In a kernel, use an array's .{name}()."
    return _ON_THE_HOST
