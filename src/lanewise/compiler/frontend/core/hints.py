"""Hints for errors: what to write in place of other libraries' calls and names."""

from __future__ import annotations

from types import FunctionType, ModuleType

from lanewise.compiler.frontend.core.errors import SourceError

_MAKERS = "empty", "zeros", "ones", "full", "array", "asarray", "arange"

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


def is_jitted(thing: object) -> bool:
    """Whether it is a Numba dispatcher."""
    return type(thing).__module__.startswith("numba.") and hasattr(thing, "py_func")


def for_call(thing: object, name: str) -> str:
    """The hint for a function that a kernel can't call."""
    home = getattr(thing, "__module__", None) or type(getattr(thing, "__self__", None)).__module__
    if is_jitted(thing):
        return "A helper is a plain function: leave out Numba's decorator."
    if hasattr(thing, "over"):
        return "It is a kernel. To call it as a helper, leave out its decorator."
    if name.removesuffix("_like") in _MAKERS:
        return "Make an array with lw.private(shape, dtype), or pass one in."
    if f"{home}.".startswith(("random.", "numpy.random.")):
        return "Use lw.random, as in lw.random.uniform(seed, (i, step))."
    if home == "lanewise" and name in ("sum", "min", "max", "cumsum"):
        instead = "a loop" if name == "cumsum" else f"Python's {name}() or an array's .{name}()"
        return f"lw.{name} launches kernels of its own. In a kernel, use {instead}."
    if f"{home}.".startswith("numpy."):
        return "Write it as a loop, or with the functions that the manual lists."
    if isinstance(getattr(thing, "__wrapped__", None), FunctionType):
        return "A helper is a plain function: leave out its decorator."
    return ""
