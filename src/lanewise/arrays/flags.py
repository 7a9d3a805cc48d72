"""What `Array.flags` gives."""

from __future__ import annotations

from dataclasses import dataclass

from lanewise.errors import Error, error_of


@dataclass(frozen=True)
class Flags:
    """As NumPy's, to be read as attributes or by their names in capitals."""

    c_contiguous: bool
    f_contiguous: bool
    owndata: bool
    writeable: bool
    aligned: bool

    @property
    def contiguous(self) -> bool:
        return self.c_contiguous

    def __getitem__(self, key: str) -> bool:
        for name in (*vars(self), "contiguous"):
            if key in (name.upper(), name[0].upper()):
                return bool(getattr(self, name))
        raise error_of(Error, KeyError, f"an array has no flag {key!r}")
