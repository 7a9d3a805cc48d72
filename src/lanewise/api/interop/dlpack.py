"""DLPack's numbers and conventions, for importing and exporting."""

from __future__ import annotations

from lanewise.api.base import dtypes
from lanewise.runtime.contexts.device_context import DeviceContext

CPU = 1, 0
LEGACY_STREAM, NO_STREAM = 1, -1
READ_ONLY, IS_COPY = 1, 2

CODES = {"i": 0, "u": 1, "f": 2, "V": 4, "c": 5, "b": 6}
"""By NumPy's kinds, among which bfloat16's is V."""
NAMES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}

_FORMATS = "e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"
FLOAT8 = {code: f"float8_{format}" for code, format in enumerate(_FORMATS, 7)}


def code_of(dtype: dtypes.DType) -> int | None:
    if dtypes.is_number(dtype):
        return CODES[dtype.kind]
    return next((code for code, name in FLOAT8.items() if name == dtype.name), None)


def streams_are_opaque(devctx: DeviceContext) -> bool:
    """Whether other libraries have streams there, but with no handle that we could use."""
    return devctx.driver.dlpack_stream is None and devctx.driver.dlpack_device != CPU
