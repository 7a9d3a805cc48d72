"""A driver's error in a held command, which no caller can get, is raised by the next wait."""

from drivers.test_cuda_driver import run  # noqa: F401


def test_the_next_wait_raises_it_once_and_the_stream_goes_on(run):  # noqa: F811
    output, errors = run("""
        import threading
        x, gate = lw.zeros(8, np.int32), threading.Event()
        for stream in (lw.Stream(), lw.Scheduler(lw.policies.Priority()).stream()):
            gate.clear()
            stream.call(gate.wait)
            with stream:
                x.fill(0x01020304)
            os.environ["FAKE_FAIL"] = "cuMemsetD32Async 1"
            gate.set()
            attempt(stream.synchronize)
            del os.environ["FAKE_FAIL"]
            attempt(stream.synchronize)
            with stream:
                x.fill(7)
                print(x[0])
    """)
    lines = output.splitlines()
    assert lines[1::2] == ["7", "7"] and errors == ""
    assert all(line.startswith("DriverError queued work failed") for line in lines[::2])
