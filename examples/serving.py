"""A request loop beside a batch job: the requests' latencies, with and without a scheduler."""

import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import lanewise as lw

LAYERS = 10


@lw.kernel
def layer(x, steps):
    """Stands in for real work: it moves each value towards 2."""
    i = lw.index()
    value = x[i]
    for _ in range(steps):
        value = value * 0.5 + 1
    x[i] = value


def steps_for(seconds: float, x: lw.Array) -> int:
    layer.over(x.size)(x, 1)
    with lw.elapsed() as timer:
        layer.over(x.size)(x, 5000)
    return max(int(5000 * seconds / timer.seconds), 12)


def main(seconds: float = 2, path: str | Path = "serving.png") -> None:
    size = lw.device().limits.compute_units * 2048
    request, batch = lw.zeros(size, np.float32), lw.zeros(200 * size, np.float32)
    steps = steps_for(100e-6, request)  # so a request takes 1 ms, and a launch of the batch 20

    def serve(urgent: lw.Stream, background: lw.Stream | None) -> list[float]:
        latencies, queued, end = [], [], time.perf_counter() + seconds
        while not latencies or time.perf_counter() < end:
            queued = [event for event in queued if not event.done]
            while background and len(queued) < 3:
                layer.over(batch.size, background)(batch, steps)
                queued.append(background.record())
            time.sleep(0.002)
            start = time.perf_counter()
            for _ in range(LAYERS):
                layer.over(size, urgent)(request, steps)
            urgent.synchronize()
            latencies.append(1e3 * (time.perf_counter() - start))
        lw.device().synchronize()
        return latencies

    scheduler = lw.Scheduler(lw.policies.Priority())
    urgent, background = scheduler.stream(priority=1, name="urgent"), scheduler.stream(name="batch")
    runs = {
        "alone": serve(lw.Stream(), None),
        "beside the batch": serve(lw.Stream(), lw.Stream()),
        "with native priority": serve(lw.Stream(priority=1), lw.Stream()),
        "with the scheduler": serve(urgent, background),
    }
    np.testing.assert_allclose([lw.min(each).item() for each in (request, batch)], 2, rtol=1e-3)

    figure = Figure(layout="constrained")
    axes = figure.subplots()
    print(f"A request's latency on {lw.device().name}")
    for label, latencies in runs.items():
        median, p99 = np.percentile(latencies, [50, 99])
        print(f"  {label:<22} median {median:6.2f} ms, p99 {p99:6.2f} ms")
        axes.ecdf(latencies, label=label)
    for stream in scheduler.streams:
        _, waiting, running = stream.stats()
        print(f"{stream.name} waited for {waiting:.2f} s, and had the device for {running:.2f} s")
    axes.set(xscale="log", xlabel="latency (ms)", ylabel="part of the requests")
    axes.legend()
    figure.savefig(path)
    print(f"Wrote {path}")


if __name__ == "__main__":
    main()
