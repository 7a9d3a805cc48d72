"""Kernels that are typed into a real IPython kernel, as a notebook's front end sends them."""

import re

import pytest

SLOW = """
    import sys, threading, time, traceback

    gate = threading.Event()

    @lw.host_function
    def pause(seconds: float) -> int:
        gate.wait(seconds)
        return 7

    @lw.kernel
    def speak(seconds):
        print("item", lw.index(), pause(seconds))

    @lw.kernel
    def work(x):
        x[0] = pause(100)

    def announce_a_wait(main=threading.get_ident()):
        def watch():
            names = set()
            while not names & {"_wait", "select"}:
                time.sleep(0.01)
                stack = traceback.walk_stack(sys._current_frames()[main])
                names = {frame.f_code.co_name for frame, _ in stack}
            print("on", flush=True)

        threading.Thread(target=watch).start()

    x = lw.zeros(1, int)
    speak.over(1)(0.0)
    work.compile(x)
"""


@pytest.fixture
def slow(notebook):
    """Its kernels take their time, unless `gate` is set."""
    notebook.run(SLOW)
    yield notebook
    notebook.run("gate.set()")


def test_a_kernel_runs_and_it_and_its_helpers_can_be_redefined(notebook):
    kernel = """
        @lw.kernel
        def fill(x):
            x[lw.index()] = helper(lw.index()) {} OFFSET
    """
    launch = "fill.over(3)(x := lw.zeros(3, int)); x.numpy().tolist()"
    notebook.run("!true\nOFFSET = 10\ndef helper(i): return i")
    notebook.run(kernel.format("+"))
    assert notebook.run(launch).value == "[10, 11, 12]"
    notebook.run("def helper(i): return 2 * i")
    assert notebook.run(launch).value == "[10, 12, 14]"
    notebook.run("OFFSET = 20")
    assert notebook.run(launch).value == "[20, 22, 24]"
    notebook.run(kernel.format("-"))
    assert notebook.run(launch).value == "[-20, -18, -16]"


def test_each_timed_cell_keeps_its_own_functions(notebook):
    notebook.run("%%time\n\ndef helper(i): return i + 1\nfirst = helper")
    notebook.run("%%time\n\ndef helper(i): return i + 2\nsecond = helper")
    cell = notebook.run("""
        %%time
        @lw.kernel
        def both(x):
            x[0], x[1] = first(10), second(10)
        both.over(1)(x := lw.zeros(2, int))
        x.numpy().tolist()
    """)
    assert cell.value == "[11, 12]"


def test_a_failure_shows_the_lines_of_each_cell(notebook):
    notebook.run("def neighbour(x, i):\n    return x[i + 1]")
    notebook.run("@lw.kernel\ndef shift(x, y):\n    y[lw.index()] = neighbour(x, lw.index())")
    cell = notebook.attempt("shift.over(4)(lw.zeros(4, int), y := lw.ones(4, int)); y.numpy()")
    assert re.match(r"IndexError: index 4 .*work-item 3 of shift", cell.error)
    marked = re.findall(r"^-+> +(\d+) +(.*)", cell.traceback, re.MULTILINE)
    assert marked[-2:] == [
        ("3", "y[lw.index()] = neighbour(x, lw.index())"),
        ("2", "return x[i + 1]"),
    ]
    assert notebook.run("y.numpy().tolist()").value == "[0, 0, 0, 1]"


def test_a_compile_error_shows_the_line_and_names_the_cell(notebook):
    defined = notebook.run("@lw.kernel\ndef bad(x):\n    x[0] = missing + 1\nlen(In) - 1")
    error = notebook.attempt("bad.over(1)(lw.zeros(1, int))").error
    assert error.startswith("CompileError: ")
    place = f"Cell In[{defined.value}], line 3, in bad"
    assert f"  {place}\n    x[0] = missing + 1\n           ^^^^^^^" in error


@pytest.mark.parametrize(
    "code",
    [
        "speak.over(2)(0.05)",
        "speak.over(2, lw.Stream())(0.05)",
        "with lw.capture() as graph:\n    speak.over(2)(0.05)\ngraph.launch()",
        "await lw.current_stream()\nspeak.over(2)(0.05)",
        "speak.over(2)(0.05); 1 / 0",
    ],
    ids=["plain", "stream", "graph", "awaiting", "raising"],
)
def test_lines_come_before_the_end_of_a_cell_that_does_not_wait(slow, code):
    printing, following = slow.start(code), slow.start("lw.device().synchronize()")
    assert sorted(slow.follow(printing).stdout.splitlines()) == ["item 0 7", "item 1 7"]
    assert slow.follow(following).stdout == ""


def test_work_that_does_not_print_goes_on_after_its_cell(slow):
    slow.run("work.over(1)(x)")
    assert slow.run("lw.current_stream().done").value == "False"
    assert slow.run("gate.set()\nawait lw.current_stream()\nint(x[0])").value == "7"


def test_a_cell_does_not_wait_for_a_suspended_stream(slow):
    slow.run("held = lw.Scheduler(lw.policies.Priority()).stream(); held.suspend()")
    assert slow.run("speak.over(1, held)(0.0)").stdout == ""
    assert slow.run("held.resume(); held.synchronize()").stdout == "item 0 7\n"


def test_await_raises_a_failure_in_a_kernel_of_the_same_cell(notebook):
    cell = notebook.attempt("""
        @lw.kernel
        def refuse():
            raise ValueError("no")

        refuse.over(1)()
        await lw.current_stream()
    """)
    assert cell.error.startswith("ValueError: no") and re.search(r"-> 3 +raise", cell.traceback)


@pytest.mark.parametrize(
    ("wait", "error"),
    [("x.numpy()", "KeyboardInterrupt"), ("await lw.current_stream()", "CancelledError")],
)
def test_an_interrupt_ends_a_wait_and_cancels_the_work(slow, wait, error):
    cell = slow.follow(slow.start(f"work.over(1)(x)\nannounce_a_wait()\n{wait}"), "on")
    slow.interrupt()
    assert slow.follow(cell).error.startswith(error)
    assert "cancelled by Ctrl-C" in slow.follow(slow.start("gate.set(); int(x[0])")).error
    assert slow.run("work.over(1)(x); int(x[0])").value == "7"


def test_a_failure_is_raised_by_a_wait_in_a_later_cell(slow):
    slow.run("@lw.kernel\ndef bad(y): y[9] = 1")
    for launch, wait in (
        ("", "await lw.current_stream()"),
        ("await lw.Stream()", "lw.synchronize()"),
    ):
        slow.run(f"{launch}\nbad.over(1)(lw.zeros(1))")
        assert slow.follow(slow.start(wait)).error.startswith("IndexError")


@pytest.mark.parametrize("first", ["", "await lw.current_stream()"])
def test_an_interrupt_ends_the_wait_for_lines(slow, first):
    slow.run("""
        @lw.kernel
        def long():
            print("begun", flush=True)
            pause(0.3)  # for the cell to end
            print("on", flush=True)
            print("ended", pause(100))
    """)
    cell = slow.follow(slow.start(f"{first}\nlong.over(1)()"), "on")
    slow.interrupt()
    assert (slow.follow(cell).stdout, cell.stderr) == ("begun\non\n", "")
    assert slow.run("gate.set(); lw.synchronize()").stdout == "ended 7\n"
