"""What a release has pickled opens in every later one. Never change these bytes: add new ones."""

import copyreg
import enum
import io
import pickle
import pickletools
import sys
import types
from base64 import b64decode
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw
from lanewise.api.pickling.format import MAKERS
from runtime.delays import mix

VALUES = np.array([[1, 2, 3]], np.int16)

ARRAY_1 = b64decode(
    "gASVuwAAAAAAAACMEmxhbmV3aXNlLmFwaS5hcnJheZSMCl91bnBpY2tsZWSUk5RLAYwWbnVtcHkuX2NvcmUubXVs"
    "dGlhcnJheZSMDF9yZWNvbnN0cnVjdJSTlIwFbnVtcHmUjAduZGFycmF5lJOUSwCFlEMBYpSHlFKUKEsBSwFLA4aU"
    "aAaMBWR0eXBllJOUjAJpMpSJiIeUUpQoSwOMATyUTk5OSv////9K/////0sAdJRiiUMGAQACAAMAlHSUYoaUUpQu"
)
BUFFER_1 = b64decode(
    "gASVvQAAAAAAAACMFGxhbmV3aXNlLmFwaS5idWZmZXJzlIwKX3VucGlja2xlZJSTlEsBjBZudW1weS5fY29yZS5t"
    "dWx0aWFycmF5lIwMX3JlY29uc3RydWN0lJOUjAVudW1weZSMB25kYXJyYXmUk5RLAIWUQwFilIeUUpQoSwFLAUsD"
    "hpRoBowFZHR5cGWUk5SMAmkylImIh5RSlChLA4wBPJROTk5K/////0r/////SwB0lGKJQwYBAAIAAwCUdJRihpRS"
    "lC4="
)
KERNEL_1 = b64decode(
    "gASVRQYAAAAAAACMCGxhbmV3aXNllIwRX3VucGlja2xlZF9rZXJuZWyUk5RLAUIXBgAAgASVDAYAAAAAAACMBmtl"
    "cm5lbJRRjAhmdW5jdGlvbpRRKIwEY2VsbJRLGozwICAgIGRlZiBydW4ob3V0LCBtb2RlLCBjb3VudDogbHcuQ29u"
    "c3RbaW50XSA9IDIpOgogICAgICAgIGlmIG1vZGUgaXMgbm90IE1vZGUuVVA6CiAgICAgICAgICAgIHJhaXNlIFN0"
    "b3AKICAgICAgICBpID0gbHcuaW5kZXgoKQogICAgICAgIGFkZChvdXQsIGksIGxpbmUudHdpY2UgKiBhc2soaSku"
    "bG93ICsgbWF0aC5mbG9vcihhc2soaSkuaGlnaCkgKyB1bml0LnNpemUgKiBsZW4obHcucHJpdmF0ZShjb3VudCwg"
    "aW50KSkplIwRbWFrZS48bG9jYWxzPi5ydW6UfZSMCF9fbmFtZV9flIwIX19tYWluX1+Uc32UjARsaW5llGgCUSlS"
    "lHNdlIwFY291bnSUYXSUUpSMDWZpbGwgZnVuY3Rpb26UUWgOfZQojAphdHRyaWJ1dGVzlH2UKGgGjANydW6UjAxf"
    "X3F1YWxuYW1lX1+UaASMCl9fbW9kdWxlX1+UaAeMB19fZG9jX1+UTowMX19kZWZhdWx0c19flEsChZSMDl9fa3dk"
    "ZWZhdWx0c19flE51jAthbm5vdGF0aW9uc5R9lGgMjAhidWlsdGluc5SMA2ludJSTlHOMB2dsb2JhbHOUfZQojARN"
    "b2RllIwEZW51bZRRKGgHaCFoIowERW51bZSTlIWUfZSMAlVQlEsBc3SUUpSMCmZpbGwgY2xhc3OUUWgpXZRoKX2U"
    "hpRhhlIwjARTdG9wlIwFY2xhc3OUUShoB2guaByMCUV4Y2VwdGlvbpSTlIWUaByMBHR5cGWUk5ROdJRSlGgqUWg2"
    "XZRoNn2UhpRhhlIwjANhZGSUjA1sdy5hdG9taWMuYWRklFGMA2Fza5SMEGx3Lmhvc3RfZnVuY3Rpb26UUWgBUSho"
    "AksWjCtkZWYgYXNrKGk6IGludCkgLT4gUGFpcjoKICAgIHJldHVybiBQYWlyKGkplGg8aAV9lF2UdJRSlGgPUWhC"
    "fZQoaBF9lChoBmg8aBRoPGgVaAdoFk5oF05oGU51aBp9lCiMAWmUaB6MBnJldHVybpSMC25hbWVkIHR1cGxllFEo"
    "aAeMBFBhaXKUjANsb3eUjARoaWdolIaUSweFlHSUUpRoKlFoT12UaE99lIwPX19hbm5vdGF0aW9uc19flH2UKGhK"
    "aB5oS2gedXOGlGGGUjB1aB99lGhJaE9zjAhjYXB0dXJlZJR9lIwHbW9kdWxlc5RdlHWGUjCFlFKUjAJsd5SMBmlt"
    "cG9ydJRRjAhsYW5ld2lzZZSFlFKUjARtYXRolGhdUWhhhZRSlIwEdW5pdJSMBm1vZHVsZZRRaGSFlFKUdWhWfZRo"
    "CYwJZGF0YWNsYXNzlFEoaAeMBExpbmWUaByMBm9iamVjdJSTlIWUXZSMBXNsb3BllIl9lCiMB2RlZmF1bHSUSwOM"
    "BGluaXSUiIwEcmVwcpSIjARoYXNolE6MB2NvbXBhcmWUiIwHa3dfb25seZSJdYeUYX2UKGhyiGhziIwCZXGUiIwF"
    "b3JkZXKUiYwLdW5zYWZlX2hhc2iUiYwGZnJvemVulIiMBXNsb3RzlIl1iXSUUpRoKlFof12UaH99lChob0sDjAV0"
    "d2ljZZRoHIwIcHJvcGVydHmUk5RoAVEoaAJLE4wyICAgIGRlZiB0d2ljZShzZWxmKToKICAgICAgICByZXR1cm4g"
    "MiAqIHNlbGYuc2xvcGWUjApMaW5lLnR3aWNllGgFfZRdlHSUUpRoD1Foin2UKGgRfZQoaAZogmgUaIZoFWgHaBZO"
    "aBdOaBlOdWgafZRoH32UaFZ9lGhYXZR1hlIwTk6HlFKUdYaUYYZSMCmBlH2UaG9LA3Nic2hYXZRoZ4wEc2l6ZZRN"
    "6AOHlGF1hlIwfZQojARuYW1llIwGcGlubmVklIwGY2hlY2tzlIiMCndyYXBhcm91bmSUiYwJZmFzdF9tYXRolImM"
    "EXVuc2FmZV9mcF9hdG9taWNzlIl1hpRSlC6UhpRSlC4="
)
"""A closure from `__main__` that uses every maker of the format. Its text is in the bytes."""
SCRIPT = """\
import functools
import lanewise as lw

@lw.host_function
@functools.cache
def square(i: int) -> int:
    return i * i

@lw.kernel
def squares(out):
    out[lw.index()] = square(lw.index())
"""
SCRIPTED_KERNEL_1 = b64decode(
    "gASVRAMAAAAAAACMCGxhbmV3aXNllIwRX3VucGlja2xlZF9rZXJuZWyUk5RLAUK8AgAAgASVsQIAAAAAAACMBmtl"
    "cm5lbJRRjAhmdW5jdGlvbpRRKIwJc2NyaXB0LnB5lEsKjDpkZWYgc3F1YXJlcyhvdXQpOgogICAgb3V0W2x3Lmlu"
    "ZGV4KCldID0gc3F1YXJlKGx3LmluZGV4KCkplIwHc3F1YXJlc5R9lCiMCF9fbmFtZV9flIwIX19tYWluX1+UjAtf"
    "X3BhY2thZ2VfX5ROdX2UXZR0lFKUjA1maWxsIGZ1bmN0aW9ulFFoDH2UKIwKYXR0cmlidXRlc5R9lChoBmgEjAxf"
    "X3F1YWxuYW1lX1+UaASMCl9fbW9kdWxlX1+UaAeMB19fZG9jX1+UTowMX19kZWZhdWx0c19flE6MDl9fa3dkZWZh"
    "dWx0c19flE51jAthbm5vdGF0aW9uc5R9lIwHZ2xvYmFsc5R9lCiMAmx3lIwGaW1wb3J0lFGMCGxhbmV3aXNllIWU"
    "UpSMBnNxdWFyZZSMEGx3Lmhvc3RfZnVuY3Rpb26UUYwJX29wZXJhdG9ylIwEY2FsbJSTlIwJZnVuY3Rvb2xzlIwJ"
    "bHJ1X2NhY2hllJOUTomGlFKUaAFRKGgCSwaMK2RlZiBzcXVhcmUoaTogaW50KSAtPiBpbnQ6CiAgICByZXR1cm4g"
    "aSAqIGmUaB9oBX2UXZR0lFKUaA1RaC19lChoD32UKGgGaB9oEWgfaBJoB2gTTmgUTmgVTnVoFn2UKIwBaZSMCGJ1"
    "aWx0aW5zlIwDaW50lJOUjAZyZXR1cm6UaDR1aBh9lIwIY2FwdHVyZWSUfZSMB21vZHVsZXOUXZR1hlIwhpRSlIWU"
    "UpR1aDd9lGg5XZR1hlIwfZQojARuYW1llGgEjAZjaGVja3OUiIwKd3JhcGFyb3VuZJSIjAlmYXN0X21hdGiUiYwR"
    "dW5zYWZlX2ZwX2F0b21pY3OUiXWGlFKULpSMCF9fbWFpbl9flIwHc3F1YXJlc5SMQDhhNmY1ZDk0MDk5MzM3ZGZh"
    "ODhjYjM5NzlmZGU5ODEwZDkwZDZiZmUzMTlmOGY0ZGMyZTkwMjk4MzAyODc5OTKUh5SHlFKULg=="
)
KERNEL_BY_NAME = b64decode("gASVGgAAAAAAAACMDnJ1bnRpbWUuZGVsYXlzlIwDbWl4lJOULg==")
CPU_DEVICE = b64decode(
    "gASVNQAAAAAAAACMGmxhbmV3aXNlLnJ1bnRpbWUuZGlzY292ZXJ5lIwGZGV2aWNllJOUjAVjcHU6MJSFlFKULg=="
)
RESULTS = b64decode(
    "gASV6wIAAAAAAABdlCiMF2xhbmV3aXNlLnJ1bnRpbWUuZGV2aWNllIwGTGltaXRzlJOUKYGUfZQojA1jb21wdXRl"
    "X3VuaXRzlEsCjA5tYXhfZ3JvdXBfc2l6ZZRNAASMD21heF9ncm91cF9zaGFwZZRNAARNAARNAASHlIwKbWF4X2dy"
    "b3Vwc5RK////f0r///9/Sv///3+HlIwMc2hhcmVkX2J5dGVzlEoAAAQAjA5hcmd1bWVudF9ieXRlc5RNAH2MD21h"
    "eF9nbG9iYWxfc2l6ZZSKCAAAAAAAAAAQjA1zdWJncm91cF9zaXpllEsQdWKMGWxhbmV3aXNlLmRyaXZlcnMucHJv"
    "dG9jb2yUjApNZW1vcnlJbmZvlJOUigUAoGiRBYoFAJBr4gWGlIGUjBVsYW5ld2lzZS5ydW50aW1lLmhlYXCUjAlQ"
    "b29sU3RhdHOUk5QoTQAFSgD7HwBNAAVLAXSUgZSMGmxhbmV3aXNlLnJ1bnRpbWUuc2NoZWR1bGVylIwLU3RyZWFt"
    "U3RhdHOUk5RLAEcAAAAAAAAAAEcAAAAAAAAAAIeUgZSMEmxhbmV3aXNlLmFwaS5mbGFnc5SMBUZsYWdzlJOUKYGU"
    "fZQojAxjX2NvbnRpZ3VvdXOUiIwMZl9jb250aWd1b3VzlImMB293bmRhdGGUiIwJd3JpdGVhYmxllIiMB2FsaWdu"
    "ZWSUiHVijBlsYW5ld2lzZS5ydW50aW1lLnBvbGljaWVzlIwIUHJpb3JpdHmUk5QpgZRoKYwFU2hhcmWUk5QpgZSM"
    "D2xhbmV3aXNlLmVycm9yc5SMB3JlZnVzYWyUk5SMCGxhbmV3aXNllIwLTGF1bmNoRXJyb3KUk5SMCGJ1aWx0aW5z"
    "lIwJVHlwZUVycm9ylJOUjEdhIGxhdW5jaCBuZWVkcyBhIHNpemU6IGsub3ZlcihzaGFwZSkoLi4uKSBvciBrW2dy"
    "b3VwcywgZ3JvdXBfc2l6ZV0oLi4uKZSHlFKUfZRiZS4="
)
"""What queries return, both policies and an error. A kernel's closure may hold any of them."""
ODD_ONES = b64decode(
    "gASVAgIAAAAAAABdlCiMCV9vcGVyYXRvcpSMB2dldGl0ZW2Uk5SMBnR5cGluZ5SMCUFubm90YXRlZJSTlIwXbGFu"
    "ZXdpc2UubGFuZ3VhZ2UuY29uc3SUjAFUlJOUjA5sYW5ld2lzZS5Db25zdJSGlIaUUpRoA2gGjAhidWlsdGluc5SM"
    "A2ludJSTlGgKhpSGlFKUjBVsYW5ld2lzZS5hcGkuYWRhcHRlcnOUjAhBZGFwdGVyc5STlCmBlH2UjApfZnVuY3Rp"
    "b25zlH2Uc2KMGGxhbmV3aXNlLnJ1bnRpbWUudHJhY2luZ5SMBXRyYWNllJOUjBJsYW5ld2lzZS5hcGkuYXJyYXmU"
    "jApBcnJheS5jb3B5lJOUjAhidWlsdGluc5SMB2dldGF0dHKUk5SMFGxhbmV3aXNlLmFwaS5idWZmZXJzlIwGQnVm"
    "ZmVylJOUjAVlbXB0eZSGlFKUaCNoHowKX3VucGlja2xlZJSTlEsBjBZudW1weS5fY29yZS5tdWx0aWFycmF5lIwM"
    "X3JlY29uc3RydWN0lJOUjAVudW1weZSMB25kYXJyYXmUk5RLAIWUQwFilIeUUpQoSwFLAUsDhpRoL4wFZHR5cGWU"
    "k5SMAmkylImIh5RSlChLA4wBPJROTk5K/////0r/////SwB0lGKJQwYBAAIAAwCUdJRihpRSlGgvhpRSlGUu"
)
"""`lw.Const`, `lw.Const[int]`, `lw.adapt`, `lw.trace`, and a method of each kind."""

HOMES = """
    api.array Array
    api.binaries Module load_module
    api.buffers Buffer
    api.creation asarray copy empty empty_like from_dlpack full full_like ones ones_like zeros
    api.creation zeros_like
    api.kernels Compiled Kernel kernel
    language.atomic add and_ compare_exchange exchange load max min or_ store sub xor
    language.bits bitcast leading_zeros popcount reverse_bits trailing_zeros
    language.host host_function
    language.memory barrier dynamic_shared fence free malloc private shared
    language.position global_id global_size group_id group_size index local_id num_groups
    language.subgroup all any ballot count cumsum id lane max min shuffle shuffle_down shuffle_up
    language.subgroup shuffle_xor size sum
    library.philox philox
    library.random bits integers normal uniform
    library.whole_arrays cumsum max min sum
    mlir library_path
    mlir.failures check
    runtime.context Context current_context
    runtime.device Device
    runtime.discovery device devices set_device
    runtime.events Event
    runtime.graph Graph capture
    runtime.policies Policy Priority Share
    runtime.pool Pool allocation_info default_pool
    runtime.scheduler ScheduledStream Scheduler
    runtime.stream Stream current_stream default_stream
    runtime.tracing trace
    runtime.waiting elapsed synchronize synchronized
"""
"""The module by which pickles of commit ff7a2e9 name each public class and function."""


@pytest.mark.parametrize(
    ("stored", "kind"), [(ARRAY_1, lw.Array), (BUFFER_1, lw.Buffer)], ids=["array", "buffer"]
)
def test_format_1_opens(any_device, stored, kind):
    opened = pickle.loads(stored)
    assert type(opened) is kind
    assert_array_equal(opened.numpy(), VALUES, strict=True)


def test_a_kernel_of_format_1_opens(any_device):
    kernel, out = pickle.loads(KERNEL_1), np.zeros(3, np.int32)
    kernel.over(3)(out, enum.Enum("Mode", "UP", module="__main__").UP)
    assert_array_equal(out, [2007, 2013, 2019])
    assert repr(kernel) == "<lanewise.Kernel pinned>"
    with pytest.raises(kernel.__wrapped__.__globals__["Stop"]):
        kernel.over(3)(out, None)


def test_a_script_s_kernel_of_format_1_opens(device, tmp_path, monkeypatch):
    out = np.zeros(3, np.int32)
    pickle.loads(SCRIPTED_KERNEL_1).over(3)(out)
    assert_array_equal(out, [0, 1, 4])

    for name, text in [("same.py", SCRIPT), ("other.py", f"{SCRIPT}SIZE = 3\n")]:
        (tmp_path / name).write_text(text)
        monkeypatch.setitem(sys.modules, "__main__", main := types.ModuleType("__main__"))
        exec(compile(text, tmp_path / name, "exec"), vars(main))
        assert (pickle.loads(SCRIPTED_KERNEL_1) is main.squares) == (text == SCRIPT)


def test_every_maker_is_pinned():
    [inner] = [arg for _, arg, _ in pickletools.genops(KERNEL_1) if isinstance(arg, bytes)]
    assert set(MAKERS) <= {arg for _, arg, _ in pickletools.genops(inner)}


def test_a_kernel_opens_by_its_name():
    assert pickle.loads(KERNEL_BY_NAME) is mix


def test_a_device_opens_by_its_name():
    assert pickle.loads(CPU_DEVICE) is lw.device("cpu")


def test_results_policies_and_errors_open():
    limits, memory, pool, stream, flags, priority, share, error = pickle.loads(RESULTS)
    assert type(limits) is type(lw.device().limits) and limits.max_group_size == 1024
    assert type(memory) is type(lw.device().memory_info()) and memory.free < memory.total
    assert (pool.live, stream.queued, flags.writeable) == (1280, 0, True)
    assert (type(priority), type(share)) == (lw.policies.Priority, lw.policies.Share)
    assert isinstance(error, lw.LaunchError) and isinstance(error, TypeError)


def test_public_classes_and_functions_open():
    modules = lw, lw.atomic, lw.mlir, lw.policies, lw.random, lw.subgroup
    public = {id(getattr(module, name)) for module in modules for name in module.__all__}
    for home, *names in map(str.split, HOMES.strip().splitlines()):
        for name in names:
            assert id(pickle.loads(f"clanewise.{home}\n{name}\n.".encode())) in public


def test_annotations_and_methods_open():
    const, const_int, adapt, trace, copy, empty, numpy = pickle.loads(ODD_ONES)
    assert (const, const_int, type(adapt)) == (lw.Const, lw.Const[int], type(lw.adapt))
    assert (trace, copy, empty) == (lw.trace, lw.Array.copy, lw.Buffer.empty)
    assert_array_equal(numpy(), VALUES, strict=True)
    info = lw.allocation_info(numpy.__self__.ptr)
    assert pickle.loads(b"clanewise.runtime.pool\nAllocationInfo\n.") is type(info)


def test_no_stand_in_for_an_old_module_hides_a_file():
    root = Path(lw.__file__).parents[1]
    for name, module in list(sys.modules.items()):
        if name.startswith("lanewise.") and module.__spec__ is None:
            assert not list(root.glob(name.replace(".", "/") + ".py"))


def test_new_pickles_name_only_public_modules():
    modules = lw, lw.atomic, lw.mlir, lw.policies, lw.random, lw.subgroup
    public = [getattr(module, name) for module in modules for name in module.__all__]
    public = [each for each in public if not isinstance(each, types.ModuleType | type(lw.adapt))]
    results = *pickle.loads(RESULTS), type(lw.allocation_info((x := lw.asarray(VALUES)).ptr))
    others = x, lw.Buffer(VALUES), lw.device(), lw.Array.copy, type(lw.adapt)
    things, named = [*public, *results, *others, lw.kernel(lambda: None)], set()

    class Reader(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(module)
            return super().find_class(module, name)

    opened = Reader(io.BytesIO(pickle.dumps(things))).load()
    assert opened[: len(public)] == public
    assert [type(each).__name__ for each in opened] == [type(each).__name__ for each in things]
    ours = {name for name in named if name.startswith("lanewise")}
    assert ours == {module.__name__ for module in modules}


@pytest.mark.parametrize("make", [lw.asarray, lw.Buffer, lambda _: lw.kernel(lambda: None)])
def test_a_later_format_is_refused(make):
    thing = make(VALUES)
    load, (version, values) = copyreg.dispatch_table.get(type(thing), type(thing).__reduce__)(thing)
    with pytest.raises(ValueError, match=f"format {version + 1}.*Upgrade") as caught:
        load(version + 1, values)
    assert isinstance(caught.value, lw.Error)
