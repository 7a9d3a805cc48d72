"""`load_module` of SPIR-V and of native binaries, from Intel's compiler."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw
from lanewise.drivers.level_zero import parameters
from vendors.level_zero import foreign

RECORD = np.dtype([("small", "i1"), ("wide", "i8"), ("pair", "i2", 2)], align=True)
FORMS = {
    "SPIR-V": foreign.spirv,
    "patch tokens": lambda: foreign.built()[0],
    "zebin": lambda: foreign.built("--format", "zebin")[0],
}


@pytest.fixture(params=FORMS)
def module(request, gpu):
    return lw.load_module(FORMS[request.param]())


def test_each_kind_of_parameter_arrives(module):
    out, kinds = lw.zeros(5, "i8"), module.kernel("kinds")
    pair, record = np.array((3, 4), "i4,i4")[()], np.array((5, 6, (7, 8)), RECORD)[()]
    for constants, last in ((lw.full(1, 9, "i8"), 9), (None, -1)):
        kinds[1, 1](out, np.int8(-1), np.int16(-2), pair, record, constants)
        assert_array_equal(out.numpy(), [-1, -2, 4, 13, last])
    with pytest.raises(lw.LaunchError, match="of 4 bytes, but the module declares 2"):
        kinds[1, 1](out, np.int8(-1), np.int32(-2), pair, record, None)


def test_dynamic_local_memory_is_the_launch_s_and_no_argument(module):
    reverse = module.kernel("reverse")
    for size in (3, 256):
        x = lw.asarray(np.arange(size, dtype="i4"))
        reverse[1, size, None, 4 * size](x)
        assert_array_equal(x.numpy(), np.arange(size)[::-1])


def test_memory_is_reached_through_a_number(module):
    x = lw.zeros(1, "i4")
    module.kernel("hidden", ["u8"])[1, 1](x.ptr)
    lw.synchronize()
    assert x[0] == 7


def test_a_required_group_size_holds(module):
    sixteen, x = module.kernel("sixteen"), lw.zeros(1, "i4")
    with pytest.raises(lw.DriverError, match="GROUP_SIZE"):
        sixteen[1, 8](x)
    sixteen[1, sixteen.launch_config()[1]](x)
    assert x[0] == 16


@pytest.mark.parametrize(("name", "words"), [("two_rooms", "several"), ("picture", "an image")])
def test_a_kernel_that_we_cannot_launch_is_refused(module, name, words):
    with pytest.raises(lw.Error, match=words):
        module.kernel(name)


def test_a_zebin_without_its_spirv_tells_the_same_parameters():
    stripped = foreign.built("--format", "zebin", "-exclude_ir")[0]
    assert parameters.SPIRV not in stripped
    found, declared = parameters.read(stripped).kernels, parameters.read(foreign.spirv()).kernels
    assert len(found) == 7 and found == declared


@pytest.mark.parametrize("form", FORMS)
def test_a_truncated_module_is_refused_before_the_driver_reads_it(gpu, form, calls_in):
    whole = FORMS[form]()

    def load():
        for size in range(0, len(whole) - 8, len(whole) // 200 // 4 * 4 + 4):
            with pytest.raises(ValueError, match="the binary"):
                lw.load_module(whole[:size])

    assert "zeModuleCreate" not in calls_in(load)


def test_damage_anywhere_is_read_or_refused():
    chance, words = np.random.default_rng(0), np.frombuffer(foreign.spirv(), np.uint32)
    refused = 0
    for _ in range(1000):
        damaged = words.copy()
        damaged[chance.integers(1, words.size, 3)] = chance.choice([*words, 0, 2**32 - 1], 3)
        try:
            parameters.read(damaged.tobytes())
        except lw.Error:
            refused += 1
    assert 0 < refused < 1000


def test_another_vendor_s_binary_is_refused(gpu):
    for target, words in (("cpu", "not for an Intel GPU"), ("sm_90", "neither SPIR-V nor")):
        binary = lw.kernel(lambda x: x.fill(1)).compile(np.zeros(1), target=target).binary
        with pytest.raises(lw.Error, match=words):
            lw.load_module(binary)


def test_the_build_log_is_in_the_error(gpu):
    source = "void elsewhere(); kernel void f() { elsewhere(); }"
    spirv = foreign.built("-spv_only", source=source)[1]
    with pytest.raises(lw.DriverError, match=r"(?s)MODULE_BUILD_FAILURE.*elsewhere"):
        lw.load_module(spirv)
    assert lw.ones(1).numpy() == 1


def test_intel_s_compiler_survives_a_bool_that_is_ored_with_itself(on_rig):
    program = """
    @lw.kernel
    def either(x):
        odd = x[0] % 3 != 1
        if odd | odd:
            x[1] = 7

    either.over(1, device="level_zero")(lw.zeros(2, "i4", device="level_zero"))
    lw.synchronize()
    """
    on_rig(program, gpu="tgllp")
