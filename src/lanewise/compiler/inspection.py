"""Looks at the IR after each stage: `LANEWISE_VERIFY` checks it, and `LANEWISE_DUMP` writes it."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from lanewise import _environment
from lanewise.compiler import ir
from lanewise.compiler.source.locations import compile_error


class Inspector:
    """One compile's. Its files go to a new folder, whose name starts with `name`."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._verifies = _environment.number("LANEWISE_VERIFY", 0, 1)
        self._parent = os.environ.get("LANEWISE_DUMP")
        self._folder, self._count = "", 0
        self._lowered: set[ir.ops.Opcode | ir.Type] = set()

    def after(
        self, stage: str, kernel: ir.Kernel, lowers: Collection[ir.ops.Opcode | ir.Type] = ()
    ) -> None:
        if self._parent:
            from lanewise.compiler.ir.printer import text_of

            self.write(f"{stage}.ir", text_of(kernel))
        if self._verifies:
            from lanewise.compiler.ir.verifier import verify

            self._lowered.update(lowers)
            verify(kernel, self._lowered, f"after the stage `{stage}`")

    def write(self, name: str, text: str) -> None:
        if not self._parent:
            return
        with _in_dump(self._parent):
            self._folder = self._folder or tempfile.mkdtemp("", f"{self._name}.", self._parent)
            Path(self._folder, f"{self._count:02}-{name}").write_text(text, encoding="utf-8")
            self._count += 1


def check_environment() -> None:
    """Raise if `LANEWISE_VERIFY` or `LANEWISE_DUMP` is wrong, as the first compile would."""
    if parent := Inspector("")._parent:
        with _in_dump(parent):
            tempfile.TemporaryFile(dir=parent).close()


@contextmanager
def _in_dump(parent: str) -> Iterator[None]:
    try:
        os.makedirs(parent, exist_ok=True)
        yield
    except OSError as error:
        raise compile_error(OSError, f"LANEWISE_DUMP can't be written to: {error}") from None
