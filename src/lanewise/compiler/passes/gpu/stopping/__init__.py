"""Makes a GPU's kernel stop soon after its launch is cancelled.

    x = load p i                    x = load p i
    loop                            if is_cancelled: stop
      ...                     ->    loop
                                      loop, for a strip of its iterations: ...
                                      if poll: stop

`entry` places the first test, which drops queued launches and the rest of a large grid. `polls`
puts the others in long loops. `votes` keeps work-items from going on without
those that have stopped. They all emit through `builder`.
"""

from __future__ import annotations

from lanewise.compiler import ir
from lanewise.compiler.passes.analysis.costs import Costs
from lanewise.compiler.passes.gpu.stopping.builder import StopBuilder
from lanewise.compiler.passes.gpu.stopping.entry import test_at_entry
from lanewise.compiler.passes.gpu.stopping.polls import insert_polls
from lanewise.compiler.passes.gpu.stopping.votes import insert_votes

_HEAVY = 512
"""A kernel that costs less runs about as fast as a GPU can start its groups and drop them."""


def make_stoppable(kernel: ir.Kernel) -> None:
    if kernel.is_critical:
        return
    costs = Costs(kernel)
    for function in kernel.functions:
        if function in costs.long:
            insert_polls(StopBuilder(function), costs)
    b = StopBuilder(kernel)
    test_at_entry(b, polls=costs.has_polls or costs.kernel > _HEAVY)
    if costs.has_polls:
        insert_polls(b, costs)
    if b.collectives:
        insert_votes(b)
    kernel.body[:0] = b.prologue
    if kernel.coarsened:
        test_at_entry(StopBuilder(kernel.coarsened), polls=False)
