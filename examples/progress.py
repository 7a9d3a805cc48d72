"""One long kernel that reads its data from Python as it goes, and reports to a progress bar.

The data passes through one small buffer in the host's memory, so it could be far larger than the
device. Each work-item keeps a moving average of one channel.
"""

import sys

import numpy as np

import lanewise as lw

CHANNELS = 64


class Bar:
    def __init__(self, total: int) -> None:
        self.total = total

    def show(self, done: int) -> None:
        filled = 40 * done // self.total
        end = "\n" if done == self.total else ""
        print(f"\r[{'#' * filled:<40}] {done}/{self.total}", end=end, file=sys.stderr, flush=True)


def recording(number: int, rows: int) -> np.ndarray:
    """Stands for a read from a file or the network."""
    return np.random.default_rng(number).random((rows, CHANNELS), np.float32)


@lw.kernel
def smooth(read, report, buffer, chunks, steps, averages):
    channel = lw.local_id()
    average = np.float32(0)
    for number in range(chunks):
        if channel == 0:
            read(number)
        lw.barrier()
        for _ in range(steps):
            for sample in buffer[:, channel]:
                average += 0.01 * (sample - average)
        lw.barrier()
        if channel == 0:
            report(number + 1)
    averages[channel] = average
    if channel < 2:
        print(f"channel {channel} ends at {average:.4f}")


def main(chunks: int = 100, chunk: int = 2000, steps: int = 20) -> None:
    buffer = lw.empty((chunk, CHANNELS), np.float32, memory="host")
    view = buffer.host_view()

    @lw.host_function
    def read(number: int) -> None:
        view[:] = recording(number, chunk)

    averages = lw.empty(CHANNELS, np.float32)
    smooth[1, CHANNELS](read, lw.host_function(Bar(chunks).show), buffer, chunks, steps, averages)
    result = averages.numpy()
    print(f"{chunks * chunk:,} rows on {averages.device.name}")

    expected = np.zeros(CHANNELS)
    weights = 0.01 * 0.99 ** np.arange(chunk)[::-1]
    for number in range(chunks):
        added = weights @ recording(number, chunk)
        for _ in range(steps):
            expected = 0.99**chunk * expected + added
    np.testing.assert_allclose(result, expected, rtol=1e-4)


if __name__ == "__main__":
    main()
