"""Devices, streams and pooled memory, written once above the drivers.

An object that users hold, such as a `Stream`, has only its documented names. The rest of the
package reaches what is behind it through its `_impl`, whose public members are for that purpose.
"""

from lanewise.runtime.lifecycle import exits, forks  # noqa: F401 (each registers its handlers)
