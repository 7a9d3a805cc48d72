"""A vendor's math library in bitcode. Each function is cut out once and cached: parsing is slow."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import llvmlite

from lanewise.compiler import cache
from lanewise.compiler.source.locations import compile_error
from lanewise.compiler.targets.toolchain import llvm


class MathLibrary:
    def __init__(self, prefix: str, locate: Callable[[], Path], is_whole: bool = False) -> None:
        """`is_whole` says that a kernel supplies nothing by which a function picks its code.

        Each is then cached in its optimised form, which spares every kernel a third of LLVM's time.
        """
        self._is_whole = is_whole
        self._declared = re.compile(rf"^declare \w+ @({prefix}\w+)\(", re.MULTILINE)
        self.locate = locate

    def identity(self, text: str) -> str:
        """What a module's binary depends on here. One with no math needs no library."""
        return self._identity if self._declared.findall(text) else ""

    def link(
        self, module: Any, text: str, parse: Callable[[str | bytes], Any], machine: Any
    ) -> None:
        """Add to the module of that text the functions that it calls."""
        for name in (names := self._declared.findall(text)):
            module.link_in(parse(self._function(name, machine)))
        for name in names:
            module.get_function(name).linkage = "internal"

    @cached_property
    def _path(self) -> Path:
        return self.locate()

    @cached_property
    def _identity(self) -> str:
        status = os.stat(self._path)
        return f"{self._path} {status.st_size} {status.st_mtime_ns}"

    def _function(self, name: str, machine: Any) -> bytes:
        """Bitcode with the function and all that it calls, which only it can see."""
        key = f"{self._identity} {name} {machine.identity if self._is_whole else ''}"
        return cache.fetch(key, lambda: self._extract(name, machine))

    def _extract(self, name: str, machine: Any) -> bytes:
        with llvm.modules() as parse:
            library, user = self._read(parse, name), parse(f"declare void @{name}()")
            for module in (library, user):
                module.triple, module.data_layout = machine.triple, str(machine.target_data)
            for value in library.functions:
                if not value.is_declaration:
                    value.linkage = "external" if value.name == name else "linkonce_odr"
            user.link_in(library)
            for value in (*user.functions, *user.global_variables):
                if not value.is_declaration and value.name != name:
                    value.linkage = "internal"
            llvm.run_passes(user, machine, "global_dead_code_eliminate")
            if self._is_whole:
                llvm.run_passes(user, machine)
            return bytes(user.as_bitcode())

    def _read(self, parse: Callable[[str | bytes], Any], name: str) -> Any:
        try:
            library = parse(self._path.read_bytes())
            library.get_function(name)
        except (OSError, RuntimeError, NameError) as error:
            reason = f"it has no {name}" if isinstance(error, NameError) else str(error)
            raise compile_error(
                OSError,
                f"the math library {self._path} can't be used: {' '.join(reason.split())}",
                fix=f"If its LLVM is newer than that of llvmlite {llvmlite.__version__}, "
                "upgrade llvmlite. Otherwise install the library again.",
            ) from None
        return library
