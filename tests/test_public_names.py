"""Every public name is a promise. Adding one is a decision, and removing one breaks programs."""

from types import ModuleType

import lanewise as lw

PUBLIC = """
    Error CompileError LaunchError DriverError OutOfMemoryError
    Device device devices set_device default_stream synchronize synchronized elapsed
    Array asarray copy empty zeros ones full empty_like zeros_like ones_like full_like
    Context current_context Stream Event current_stream Graph capture
    Scheduler ScheduledStream policies
    Pool default_pool allocation_info Buffer from_dlpack Module load_module
    Kernel Compiled kernel adapt Const
    index global_id local_id group_id group_size num_groups global_size
    shared dynamic_shared private barrier fence atomic subgroup
    host_function malloc free
    bitcast popcount leading_zeros trailing_zeros reverse_bits
    mlir
    random sum min max cumsum
"""


def test_all_lists_exactly_the_public_names():
    assert sorted(lw.__all__) == sorted(PUBLIC.split())
    assert lw.mlir.__all__ == ["check", "library_path"]
    assert lw.policies.__all__ == ["Policy", "Priority", "Share"]


def test_each_name_exists_and_is_documented():
    assert [name for name in lw.__all__ if not getattr(lw, name).__doc__] == []


def test_nothing_else_looks_public():
    names = {name for name, value in vars(lw).items() if not isinstance(value, ModuleType)}
    assert {name for name in names if not name.startswith("_")} <= set(lw.__all__)
