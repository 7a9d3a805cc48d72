"""AMD's code object manager, which every ROCm has, as a linker."""

from __future__ import annotations

import ctypes
import os
from contextlib import ExitStack, suppress
from ctypes import byref, c_bool, c_char_p, c_int, c_size_t, c_uint64
from functools import cache
from typing import Any

from lanewise import _rocm

LOG, RELOCATABLE, EXECUTABLE = 5, 7, 8
"""Kinds of data."""

LINK_ACTIONS = {2: 9, 3: 7}
"""`LINK_RELOCATABLE_TO_EXECUTABLE` by major version, as the enum changes between them."""


class ComgrError(Exception):
    """comgr is missing, or it failed."""


class Comgr:
    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library
        major, minor = c_size_t(), c_size_t()
        library.amd_comgr_get_version(byref(major), byref(minor))
        self.version = major.value

    def call(self, name: str, *args: Any) -> None:
        if status := getattr(self._library, f"amd_comgr_{name}")(*args):
            raise ComgrError(f"amd_comgr_{name} gave status {status}")

    def make(self, owner: ExitStack, name: str, release: str, *args: Any) -> c_uint64:
        """Call a function that creates a handle in its last argument. `owner` releases it."""
        handle = c_uint64()
        self.call(name, *args, byref(handle))
        owner.callback(self.call, release, handle)
        return handle

    def read(self, name: str, handle: c_uint64) -> bytes:
        """Call a function twice: for its output's size, and then for the output."""
        size = c_size_t()
        self.call(name, handle, byref(size), None)
        contents = ctypes.create_string_buffer(size.value)
        self.call(name, handle, byref(size), contents)
        return contents.raw

    def data(self, owner: ExitStack, kind: int, contents: bytes) -> c_uint64:
        data = self.make(owner, "create_data", "release_data", c_int(kind))
        self.call("set_data", data, c_size_t(len(contents)), c_char_p(contents))
        self.call("set_data_name", data, c_char_p(b"kernel.o"))
        return data

    def link(self, relocatable: bytes, isa: str) -> bytes:
        if self.version not in LINK_ACTIONS:
            raise ComgrError(f"its version, {self.version}, is unknown")
        with ExitStack() as owner:
            action = self.make(owner, "create_action_info", "destroy_action_info")
            try:
                self.call("action_info_set_isa_name", action, c_char_p(isa.encode()))
            except ComgrError:
                raise ComgrError(f"it doesn't know {isa}") from None
            self.call("action_info_set_logging", action, c_bool(True))
            given, made = (self.make(owner, "create_data_set", "destroy_data_set") for _ in "io")
            self.call("data_set_add", given, self.data(owner, RELOCATABLE, relocatable))

            def result(kind: int) -> bytes:
                which = made, c_int(kind), c_size_t(0)
                data = self.make(owner, "action_data_get_data", "release_data", *which)
                return self.read("get_data", data)

            try:
                self.call("do_action", c_int(LINK_ACTIONS[self.version]), action, given, made)
            except ComgrError as error:
                raise ComgrError(f"{error}. {result(LOG).decode(errors='replace')}") from None
            return result(EXECUTABLE)


@cache
def load() -> Comgr:
    # Prefer a copy that HIP or PyTorch has loaded: each copy brings an LLVM of its own.
    for version in sorted(LINK_ACTIONS, reverse=True):
        with suppress(OSError):
            return Comgr(ctypes.CDLL(f"libamd_comgr.so.{version}", os.RTLD_NOLOAD))
    problems = []
    for path in _rocm.libraries("amd_comgr"):
        try:
            return Comgr(ctypes.CDLL(str(path)))
        except (OSError, AttributeError) as error:
            problems.append(str(error))
    raise ComgrError("; ".join(problems) or f"it isn't under {_rocm.searched()}")
