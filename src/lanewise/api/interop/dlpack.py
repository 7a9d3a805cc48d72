"""DLPack's numbers and conventions, for importing and exporting."""

from __future__ import annotations

from lanewise.runtime.contexts.device_context import DeviceContext

CPU = 1, 0
LEGACY_STREAM, NO_STREAM = 1, -1
READ_ONLY, IS_COPY = 1, 2

CODES = {"i": 0, "u": 1, "f": 2, "V": 4, "c": 5, "b": 6}
"""By NumPy's kinds, among which bfloat16's is V."""
NAMES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}


def streams_are_opaque(devctx: DeviceContext) -> bool:
    """Whether other libraries have streams there, but with no handle that we could use."""
    return devctx.driver.dlpack_stream is None and devctx.driver.dlpack_device != CPU
