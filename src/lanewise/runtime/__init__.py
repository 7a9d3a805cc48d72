"""Devices, streams and pooled memory, written once above the drivers.

    where work goes    discovery, device, context, context_core, site, scope
    streams            stream, native_stream, holding, events, reports, states, graph, captures
    waiting            waiting, awaiting, deadlines, notebooks
    memory             pool, heap, gaps, segments, loans, layout, transfer, chunks, host_access
    code               modules, services, answers
    the scheduler      scheduler, policies, dispatching
    the timeline       tracing, tracks, trace_file, clocks
    the process        process, forks, exits, finalisers, threads
    users' input       quantities, callbacks, warning

`Stream`, `Context` and `Pool` are what a user holds. Each stands for an inner object that may
outlive it: a `NativeStream`, a `ContextCore` and a `Heap`. Here a leading underscore hides a member
from users, and not from the package's other modules.
"""

from lanewise.runtime.lifecycle import exits, forks  # noqa: F401 (each registers its handlers)
