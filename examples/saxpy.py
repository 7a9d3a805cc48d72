"""The smallest kernel: y += a * x, with one work-item for each element."""

import numpy as np

import lanewise as lw


@lw.kernel
def saxpy(a, x, y):
    i = lw.index()
    y[i] += a * x[i]


def main(size: int = 1_000_000) -> None:
    x = lw.asarray(np.arange(size, dtype=np.float32))  # on the GPU if there is one, else the CPU
    y = lw.zeros_like(x)
    saxpy.over(x.size)(2.0, x, y)
    print(y.numpy())

    np.testing.assert_array_equal(y.numpy(), 2 * np.arange(size, dtype=np.float32))


if __name__ == "__main__":
    main()
