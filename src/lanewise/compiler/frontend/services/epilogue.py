"""The epilogue kernel, which follows each launch that uses the services, with that launch's state.

So any wait for a launch also waits for its printed lines, and for its heap blocks to be reclaimed.
"""

from lanewise.compiler.frontend.services.hostcall import post_end
from lanewise.compiler.frontend.services.malloc import reclaim
from lanewise.compiler.frontend.services.primitives import never_stop
from lanewise.language import global_id


def end_of_launch(has_hostcalls: bool, prints: bool, allocates: bool) -> None:
    never_stop()
    if allocates:
        reclaim()
    if has_hostcalls and global_id() == 0:
        post_end(prints)
