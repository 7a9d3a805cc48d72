"""The kernel that follows each launch that uses the services, with that launch's state.

So whoever waits for a launch, in any way, waits for its lines and for its blocks to be reclaimed.
"""

from lanewise.compiler.frontend.services.hostcall import post_end
from lanewise.compiler.frontend.services.malloc import reclaim
from lanewise.language import global_id


def end_of_launch(has_hostcalls: bool, prints: bool, allocates: bool) -> None:
    if allocates:
        reclaim()
    if has_hostcalls and global_id() == 0:
        post_end(prints)
