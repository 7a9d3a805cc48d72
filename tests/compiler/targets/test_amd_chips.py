"""AMD's targets, as far as they need no ROCm. The rest is tested in tests/vendors/hip."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.compiler.targets.amdgcn import linking


@pytest.mark.parametrize(
    ("target", "reason"),
    [
        ("gfx", "the AMD chips are gfx900, .*gfx942, .*gfx1250$"),
        ("gfx803", "the AMD chips are"),
        ("gfx9999", "the AMD chips are"),
        ("gfx90A", "the AMD chips are"),
        ("gfx942 ", "the AMD chips are"),
        ("gfx942\0", "the AMD chips are"),
        ("gfx942,+wavefrontsize32", "the AMD chips are"),
        ("gfx942:", r"gfx942 takes :sramecc\+, :sramecc-, :xnack\+, :xnack-$"),
        ("gfx942:xnack", "gfx942 takes"),
        ("gfx942:tgsplit+", "gfx942 takes"),
        ("gfx900:sramecc+", r"gfx900 takes :xnack\+, :xnack-$"),
        ("gfx1100:xnack-", "gfx1100 takes no features"),
        ("gfx90a:xnack+:xnack-", "sets a feature twice"),
        ("amd", "AMD's chips such as 'gfx942'"),
    ],
)
def test_a_wrong_name_is_refused_before_llvm_sees_it(target, reason, capfd):
    with pytest.raises(ValueError, match=reason) as caught:
        lw.kernel(lambda x: x.fill(1)).compile(np.zeros(1), target=target)
    assert isinstance(caught.value, lw.CompileError) and repr(target) in str(caught.value)
    assert capfd.readouterr() == ("", "")


@pytest.fixture
def no_linker(monkeypatch):
    monkeypatch.setattr(linking, "link", lambda relocatable, isa: relocatable)


def test_code_is_generated_as_far_as_the_linker(no_linker):
    @lw.kernel
    def number(x):
        x[lw.global_id(0)] = lw.local_id(0)

    compiled = number.compile(np.zeros(1, np.int32), target="gfx942")
    assert "@llvm.amdgcn.workitem.id.x" in compiled.llvm
    assert "s_endpgm" in compiled.assembly
    assert compiled.binary.startswith(b"\x7fELF")


def test_a_vote_s_flags_count_as_shared_memory(no_linker):
    @lw.kernel
    def votes(x):
        limit, me = lw.shared(4, np.float32), lw.local_id()
        limit[0] = x[0]
        while x[me] < limit[0]:
            lw.barrier()
            x[me] += 1

    compiled = votes.compile(np.zeros(1, np.float32), target="gfx1100")
    assert ".amdhsa_group_segment_fixed_size 32\n" in compiled.assembly
    assert compiled._compiled.shared_bytes == 16 + 16
