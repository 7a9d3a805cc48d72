"""Devices, streams and pooled memory, written once above the drivers.

where work goes    discovery, device, context, context_core, device context, scope
streams            stream, native_stream, holding, events, reports, states, graph, captures
waiting            waiting, awaiting, deadlines, notebooks
memory             pool, heap, gaps, segments, loans, layout, transfer, chunks, host_access
code               modules, services, answers
the scheduler      scheduler, policies, dispatching
the timeline       tracing, tracks, trace_file, clocks
the process        process, forks, exits, finalisers, threads
users' input       quantities, callbacks, warning
"""

from lanewise.runtime.lifecycle import exits, forks  # noqa: F401 (each registers its handlers)
