"""What a kernel may call, beside Python's built-ins, `math`, `cmath` and NumPy's scalar functions.

The compiler knows each declaration by its identity. Those that mean something for a single
work-item also run in plain Python, so that a helper can be tried without a device.
"""

from lanewise.language import atomic, subgroup
from lanewise.language.arithmetic import fma
from lanewise.language.bits import bitcast, leading_zeros, popcount, reverse_bits, trailing_zeros
from lanewise.language.const import Const
from lanewise.language.host import host_function
from lanewise.language.memory import barrier, dynamic_shared, fence, free, malloc, private, shared
from lanewise.language.position import (
    global_id,
    global_size,
    group_id,
    group_size,
    index,
    local_id,
    num_groups,
)
