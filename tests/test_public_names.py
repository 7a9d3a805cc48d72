"""Every public name is a promise. Adding one is a decision, and removing one breaks programs."""

import importlib
import re
import typing
from types import ModuleType

import pytest

import lanewise as lw

PUBLIC = """
    Error CompileError LaunchError DriverError CancelledError OutOfMemoryError
    Device device devices set_device default_stream synchronize synchronized elapsed
    Array asarray copy empty zeros ones full empty_like zeros_like ones_like full_like
    Context current_context Stream Event current_stream Graph capture trace
    Scheduler ScheduledStream policies
    Pool default_pool allocation_info Buffer from_dlpack Module load_module
    Kernel Compiled kernel adapt Const
    index global_id local_id group_id group_size num_groups global_size
    shared dynamic_shared private barrier fence fma atomic subgroup
    host_function malloc free
    bitcast popcount leading_zeros trailing_zeros reverse_bits
    mlir
    random sum min max cumsum
"""


def test_all_lists_exactly_the_public_names():
    assert sorted(lw.__all__) == sorted(PUBLIC.split())
    assert lw.mlir.__all__ == ["check", "library_path"]
    assert lw.policies.__all__ == ["Policy", "Priority", "Share"]


def test_the_type_hints_of_classes_resolve():
    for kind in lw.Array, lw.Buffer, lw.Context, lw.Event, lw.Graph, lw.ScheduledStream:
        assert typing.get_type_hints(kind).keys() >= kind.__annotations__.keys()


def test_each_name_exists_and_is_documented():
    assert [name for name in lw.__all__ if not getattr(lw, name).__doc__] == []


def test_nothing_else_looks_public():
    names = {name for name, value in vars(lw).items() if not isinstance(value, ModuleType)}
    assert {name for name in names if not name.startswith("_")} <= set(lw.__all__)


@pytest.mark.parametrize("name", ["atomic", "mlir", "policies", "random", "subgroup"])
def test_a_public_module_can_be_imported_by_its_name(name):
    module = importlib.import_module(f"lanewise.{name}")
    assert module is getattr(lw, name) and module.__name__ == f"lanewise.{name}"
    assert all(getattr(module, each).__doc__ for each in module.__all__)


def test_a_kernel_may_call_what_was_imported_from_them():
    from lanewise.atomic import add
    from lanewise.random import integers
    from lanewise.subgroup import lane

    @lw.kernel
    def total(out):
        add(out, 0, integers(1, lane(), 1000))

    out = lw.zeros(1, int)
    total[1, 4](out)
    assert out.item() == sum(integers(1, k, 1000) for k in range(4))


def test_the_version_is_given():
    assert re.fullmatch(r"\d+\.\d+\.\d+\S*", lw.__version__)
