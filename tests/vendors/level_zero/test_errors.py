"""Errors carry the driver's own description, where it is theirs."""

import pytest

PROGRAM = """
    import os
    from lanewise.drivers.level_zero.binding import Result

    @lw.kernel
    def fill(x):
        x[lw.index()] = 1

    def refuse(status, description, stream):
        os.environ["RIG_REFUSE_LAUNCHES"] = f"{status.value} {description}".strip()
        try:
            fill.over(1, stream)(lw.empty(1, "f4"))
            if isinstance(stream, lw.ScheduledStream):
                stream.resume()
            stream.synchronize()
        except lw.DriverError as error:
            print(str(error).partition("ZE_RESULT_ERROR_")[2])
"""


@pytest.mark.parametrize(("api", "reason"), [(14, " (too much SLM)"), (5, "")])
def test_a_refused_launch_gives_its_own_reason_and_no_stale_one(on_rig, api, reason):
    program = f"""{PROGRAM}
    for _ in range(2):
        refuse(Result.INVALID_SIZE, "too much\\nSLM", lw.Stream())
    refuse(Result.INVALID_ARGUMENT, "", lw.Stream())
    """
    lines = on_rig(program, api=api).splitlines()
    assert lines == [f"INVALID_SIZE{reason}"] * 2 + ["INVALID_ARGUMENT"]


def test_so_does_one_that_the_scheduler_s_thread_made(on_rig):
    program = f"""{PROGRAM}
    stream = lw.Scheduler(lw.policies.Priority()).stream()
    stream.suspend()
    refuse(Result.INVALID_SIZE, "too much SLM", stream)
    """
    assert on_rig(program) == "INVALID_SIZE (too much SLM)\n"


def test_so_does_a_call_from_python(on_rig):
    program = f"""{PROGRAM}
    os.environ["RIG_REFUSE_LISTS"] = f"{{Result.UNKNOWN.value}} ioctl failed"
    try:
        lw.Stream(priority=-1)
    except lw.DriverError as error:
        print(error)
    """
    failed = "zeCommandListCreateImmediate failed on Test GPU 0"
    assert on_rig(program) == f"{failed}: ZE_RESULT_ERROR_UNKNOWN (ioctl failed)\n"
