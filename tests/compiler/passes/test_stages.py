"""Each stage of each target turns the IR of its cases into what they say."""

import pytest

from compiler.passes.cases import FILES, TARGETS, cases_in, stages_of

CASES = [case for path in FILES for case in cases_in(path)]


@pytest.mark.parametrize("case", CASES, ids=lambda c: f"{c.stage}: {' '.join(c.setting('case'))}")
def test_before_and_after(case):
    assert case.targets, "no target has this stage"
    for target in case.targets:
        assert case.run(target) == case.after, target


@pytest.mark.parametrize("target", TARGETS)
def test_each_stage_s_first_case_fails_without_it(target):
    firsts = {case.stage: case for case in reversed(CASES) if target in case.targets}
    assert firsts.keys() == stages_of(target).keys()
    assert [name for name, case in firsts.items() if case.after == "unchanged\n"] == []
