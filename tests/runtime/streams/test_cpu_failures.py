"""Which failure the CPU reports doesn't depend on its threads."""

import pytest

PROGRAM = """
    def slowly(i):  # so that a later work-item would be the first in time
        total = 0.0
        for _ in range(30_000 if i < 1000 else 30):
            total = total * 0.5 + 1
        return total

    @lw.kernel
    def across(x, talks: lw.Const[bool]):
        x[lw.index()] = slowly(lw.index())
        if talks and x[0] < 0:
            print("never")

    @lw.kernel
    def grouped(x):
        x[lw.global_id()] = slowly(lw.global_id())

    def report(launch):
        try:
            launch()
            lw.synchronize()
        except IndexError as error:
            print(error, *getattr(error, "__notes__", ()))

    x = lw.zeros(997)
    with lw.capture() as graph:
        across.over(50_000)(x, False)
    for _ in range(3):  # a launch that repeats is dealt out differently
        report(lambda: across.over(50_000)(x, False))
        report(lambda: across.over(50_000)(x, True))
        report(lambda: grouped[500, 100](x))
        report(graph.launch)
    """


@pytest.mark.parametrize("threads", ["1", "7"])
def test_the_earliest_work_item_is_reported_and_all_are_counted(python, threads):
    run = python(PROGRAM, LANEWISE_DEVICE="cpu", LANEWISE_CPU_THREADS=threads)
    assert run.stdout.count("index 997 ") == 12, run.stdout + run.stderr
    assert run.stdout.count("work-item 997") == run.stdout.count("49003 in all") == 12
