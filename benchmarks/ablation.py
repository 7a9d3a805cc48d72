"""What each optimising stage earns: the benchmark's kernels, with one stage off at a time.

    python -m benchmarks.ablation [--quick] [--idioms] [--stage NAME] [device]

A line gives a stage, and each kernel whose code it changes: the time without it over that with it.
`--stage stopping` shows what it costs that kernels can be cancelled.
"""

from __future__ import annotations

import argparse
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import chain
from unittest.mock import patch

import numpy as np

import lanewise as lw
from benchmarks import cpu_kernels, gpu_kernels
from benchmarks.classics import CLASSICS
from benchmarks.harness import interleave, wall
from benchmarks.idioms import idioms
from benchmarks.other_shapes import OTHER_SHAPES
from benchmarks.work import Work
from lanewise.compiler import targets

NEEDED = {"accesses", "warnings", "sums", "fma", "barriers"}
"""With those that lower something, these are the stages that a kernel's meaning depends on."""


def ratios(work: Work, rounds: int, only: str | None) -> dict[str, float]:
    device = lw.device()
    given = [lw.asarray(x).copy() if isinstance(x, np.ndarray) else x for x in work.arguments]
    whole = work.sized(lw.kernel(work.kernel)).compile(*given)
    target = targets.find(whole.target)

    def timer(launch: Callable[[], object]) -> Callable[[], float]:
        if device.backend == "cuda":
            return gpu_kernels.our_timer(launch)
        return cpu_kernels.settled(rounds == 1, wall(lambda: (launch(), lw.synchronize())))

    found = {}
    for stage in target.stages:
        if (stage.name != only) if only else (stage.lowers or stage.name in NEEDED):
            continue
        others = tuple(other for other in target.stages if other.name != stage.name)
        with patch.object(type(target), "stages", others):
            without = work.sized(lw.kernel(work.kernel)).compile(*given)
        if without.assembly != whole.assembly:
            slow, fast = interleave(
                *(timer(partial(k, *given)) for k in (without, whole)), rounds=rounds
            )
            found[stage.name] = slow / fast
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", nargs="?", default=str(lw.device()))
    parser.add_argument("--quick", action="store_true", help="small sizes, to see that it runs")
    parser.add_argument("--idioms", action="store_true", help="only the kernels of idioms.py")
    parser.add_argument("--stage", help="only this stage, in more rounds")
    options = parser.parse_args()
    lines = defaultdict(list)
    rounds, digits = (45, 3) if options.stage else (15, 2)
    with lw.device(options.device) as device:
        is_cpu = device.backend == "cpu"
        power = 16 if options.quick else 22 if is_cpu else 26
        others = (make(options.quick) for make in cpu_kernels.TARGETS if is_cpu)
        works = chain((make(power) for make in (*CLASSICS, *OTHER_SHAPES)), others)
        for work in chain(idioms(power), () if options.idioms else works):
            for stage, ratio in ratios(work, 1 if options.quick else rounds, options.stage).items():
                lines[stage].append((ratio, work.title))
    for stage, found in lines.items():
        items = (f"{name}: {ratio:.{digits}f}" for ratio, name in sorted(found, reverse=True))
        print(f"{stage:<20}", "; ".join(items))


if __name__ == "__main__":
    main()
