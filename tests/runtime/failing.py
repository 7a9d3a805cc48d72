"""A kernel of which a chosen number of work-items fail."""

import lanewise as lw


@lw.kernel
def count_below(x, limit):
    i = lw.index()
    if i >= limit:
        raise ValueError(f"past {limit}")
    x[i] += 1
