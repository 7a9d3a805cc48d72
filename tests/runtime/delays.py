"""Work that takes a while on any device, so that a missing wait shows."""

import numpy as np

import lanewise as lw


def delay(i, steps):
    """True, after steps that no compiler can remove: it can't know that xorshift never gives 0."""
    state = np.uint32(i + 1)
    for _ in range(steps):
        state ^= state << 13
        state ^= state >> 17
        state ^= state << 5
    return state != 0


@lw.kernel
def mix(destination, source, steps):
    i = lw.index()
    if delay(i, steps):
        destination[i] = 3 * destination[i] + source[i]
