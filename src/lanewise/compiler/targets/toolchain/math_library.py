"""A vendor's bitcode math library. Parsing is slow, so each function is extracted and cached."""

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
    def __init__(
        self,
        prefix: str,
        locate: Callable[[], Path],
        preoptimize: bool = False,
        repair: Callable[[bytes], bytes] = bytes,
    ) -> None:
        """`preoptimize` caches functions optimised, which saves a third of LLVM's time per kernel.

        It suits only a library whose code depends on no control constants in the kernel's module.
        `repair` turns the file's contents into bitcode that llvmlite can read.
        """
        self._preoptimize, self._repair = preoptimize, repair
        self._declared = re.compile(rf"^declare \w+ @({prefix}\w+)\(", re.MULTILINE)
        self.locate = locate

    def identity(self, text: str) -> str:
        """The library's part of a module's cache key. A module with no math needs no library."""
        return self._identity if self._declared.findall(text) else ""

    def link(
        self, module: Any, text: str, parse: Callable[[str | bytes], Any], machine: Any
    ) -> None:
        """Link the functions that `text` declares into the module that was parsed from it."""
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
        """Bitcode with the function and, as internal symbols, all that it uses."""
        key = f"{self._identity} {name} {machine.identity if self._preoptimize else ''}"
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
            if self._preoptimize:
                llvm.run_passes(user, machine)
            return bytes(user.as_bitcode())

    def _read(self, parse: Callable[[str | bytes], Any], name: str) -> Any:
        try:
            library = parse(self._repair(self._path.read_bytes()))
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
