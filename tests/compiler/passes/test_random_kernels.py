"""Random kernels mean what Python says after the passes for GPUs, and load nothing stray.

LANEWISE_TEST_KERNELS sets how many of each kind run, and LANEWISE_TEST_SEED which ones.
"""

import math
import os
from dataclasses import replace
from random import Random

import numpy as np
import pytest

from compiler.passes.interpreter import Launch
from conformance import elementwise, indexer, reckoner
from conformance.sources import define
from lanewise.api.launch.arguments import Arguments
from lanewise.compiler import ir, pipeline
from lanewise.compiler.passes.analysis.interval_map import IntervalMap
from lanewise.compiler.passes.bounds import narrowing
from lanewise.compiler.passes.cleanup.cloning import clone
from lanewise.compiler.signature import Options, Signature, Variant
from lanewise.compiler.targets.nvptx import Nvptx

KERNELS = int(os.environ.get("LANEWISE_TEST_KERNELS", "30"))
FIRST = int(os.environ.get("LANEWISE_TEST_SEED", "0")) * KERNELS
SEEDS = range(FIRST, FIRST + KERNELS)
ITEMS, LAUNCHES = 5, 6


class Compiler:
    """Keeps the IR of the latest compile, and uses it again for as long as its assumptions hold."""

    def __init__(self, monkeypatch):
        self.code = self.final = self.before_narrowing = self._request = None
        narrow, emit = narrowing.narrow_integers, Nvptx.emit

        def narrowing_spy(kernel):
            self.before_narrowing = ir.Kernel(*clone([kernel.root], {}), kernel.rank)
            self.before_narrowing.assumed_ranges = kernel.assumed_ranges
            narrow(kernel)

        def emitting(target, kernel, *rest):
            self.final = kernel
            return emit(target, kernel, *rest)

        monkeypatch.setattr(narrowing, "narrow_integers", narrowing_spy)
        monkeypatch.setattr(Nvptx, "emit", emitting)

    def prepare(self, function, options, rank, variant, launch):
        given = launch.arguments
        types = Arguments("", ["argument"] * len(given), [False] * len(given), given).types
        signature = Signature(types, rank, variant)
        if self._request != (function, signature) or not self._allows(launch):
            self._request = function, signature
            signature = replace(signature, words=launch.word)
            self.code = pipeline.draft_kernel(function, signature, options, "sm_90")
            assert self._allows(launch)

    def _allows(self, launch):
        return all(
            sum(factor * math.prod(map(launch.word, term)) for factor, term in assumption) >= 0
            for assumption in self.code.assumptions
        )

    def failed_lines(self, launch):
        table = self.code.sites.table
        return {index: table[site].location.line for index, (site, _) in launch.failures.items()}


def variant_for(seed):
    return Variant.GENERAL if seed % 2 else Variant.USUAL


@pytest.mark.parametrize("writer", [indexer.Indexer, reckoner.Reckoner])
def test_a_random_kernel_does_what_python_does_up_to_its_failure(writer, monkeypatch):
    compiler, outcomes = Compiler(monkeypatch), set()
    for seed in SEEDS:
        random = Random(seed)
        case = indexer.Case(random, writer)
        function = define(case.source).indexing
        options = Options("indexing", case.checks, case.wraparound)
        rank, variant = None if case.in_groups else 1, variant_for(seed)
        for given, expected in case.launches(LAUNCHES, ITEMS):
            print(seed, case.source, options, given)
            out = np.zeros((ITEMS, 4), np.int64)
            compiler.prepare(function, options, rank, variant, Launch((*given, out), (ITEMS,)))
            intervals = IntervalMap(compiler.before_narrowing).results
            for kernel, claims in (compiler.before_narrowing, intervals), (compiler.final, None):
                out[:] = 0
                launch = Launch((*given, out), (ITEMS,))
                launch.run(kernel, claims)
                lines = compiler.failed_lines(launch)
                for i, (row, wanted) in enumerate(zip(out.tolist(), expected, strict=True)):
                    has_overflowed = (i,) in lines and row in wanted.cut_short
                    assert has_overflowed or (row, lines.get((i,))) == (wanted.row, wanted.line)
            outcomes.add(bool(lines))
    assert outcomes == {False, True}


def coarsened_threads_of(case, compiler, variant):
    """Check each of its launches, and count the threads that took several indices."""
    count = 0
    for shape, given, expected, failures in case.launches():
        print(case.source, shape, given)
        launch = Launch(given, shape)
        compiler.prepare(
            case.function, Options("elementwise"), 2, Variant.COARSENED | variant, launch
        )
        launch.run(compiler.final)
        assert compiler.failed_lines(launch) == failures
        np.testing.assert_equal(given, expected)
        count += launch.coarsened_threads
    return count


def test_a_random_elementwise_kernel_does_what_python_does_when_coarsened(monkeypatch):
    compiler, count = Compiler(monkeypatch), 0
    for seed in SEEDS:
        count += coarsened_threads_of(
            elementwise.Case(Random(seed), 16), compiler, variant_for(seed)
        )
    assert count > KERNELS


@pytest.mark.parametrize(
    "lines",
    [
        ["y[i, j] += 1", "assert x[i, j] < 7"],
        ["k, b = int(x[i, j]) * 9, w[0]", "if 0 <= k < len(w): b = w[k]", "y[i, j] = b"],
        ["a = y[i, j]", "if a > 0: y[i, j] = 1; a = y[i, j]", "else: y[i, j] = 2", "z[i, j] = a"],
        ["if x[i, j] > 0: y[i, j] = 1; assert j % 5", "else: y[i, j] = 2"],
    ],
    ids=["late failure", "guarded load", "load after a side's store", "failure after one"],
)
def test_lanes_do_not_go_in_step_where_that_would_show(lines, monkeypatch):
    coarsened_threads_of(
        elementwise.Case(Random(0), 16, lines), Compiler(monkeypatch), Variant.USUAL
    )
