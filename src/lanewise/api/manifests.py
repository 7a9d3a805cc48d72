"""The line in our own binaries that tells `load_module` how to launch them.

It is a comment at the end of PTX, lies past all that an ELF object's headers point to, and is a
debugging instruction inside SPIR-V.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from types import FunctionType
from typing import Any, NamedTuple, cast

from lanewise.api import compiling
from lanewise.api.geometry import full_occupancy
from lanewise.api.launcher import Launcher
from lanewise.api.parameters import Parameters
from lanewise.api.plans import Plan
from lanewise.compiler.code import Code, Parameter, Scratch, Source
from lanewise.compiler.failures import Sites
from lanewise.compiler.signature import (
    ArgumentType,
    ArrayType,
    CompoundType,
    Options,
    ScalarType,
    Signature,
)
from lanewise.errors import Error, LaunchError, refusal
from lanewise.runtime.site import Site

ENTRY_PREFIX = "lw_"
MARKER = b"\n// lanewise manifest 1: "


class Manifest(NamedTuple):
    name: str
    rank: int | None
    leaves: list[str]
    code: Code


def attached(name: str, signature: Signature, code: Code) -> bytes:
    """The binary with its manifest."""
    fields = {
        "name": name,
        "rank": signature.rank,
        "leaves": list(_leaves(signature.arguments)),
        "target": code.target,
        "entry": code.entry,
        "parameters": code.parameters,
        "reads": sorted(code.reads),
        "writes": sorted(code.writes),
        "shared_bytes": code.shared_bytes,
        "scratch": code.scratch,
        "flat_groups": code.flat_groups,
    }
    return compiling.with_note(code, MARKER + json.dumps(fields).encode() + b"\n")


def read(binary: bytes) -> Manifest | None:
    body, marker, text = binary.rpartition(MARKER)
    if not marker:
        return None
    text, _, rest = text.partition(b"\n")
    try:
        fields = json.loads(text)
        code = Code(
            target=fields["target"],
            entry=fields["entry"],
            binary=binary if rest else body,
            module="",
            parameters=tuple(Parameter(Source(s), *rest) for s, *rest in fields["parameters"]),
            reads=frozenset(fields["reads"]),
            writes=frozenset(fields["writes"]),
            shared_bytes=fields["shared_bytes"],
            scratch=Scratch(*fields["scratch"]),
            flat_groups=fields["flat_groups"],
            sites=cast("Sites", _NoSource(fields["name"])),
            guards=(),
        )
        return Manifest(fields["name"], fields["rank"], fields["leaves"], code)
    except (ValueError, KeyError, TypeError):
        message = "the binary is truncated or damaged: its manifest can't be read"
        raise refusal(Error, ValueError, message) from None


class Reloaded(Launcher):
    """A kernel from one of our binaries. It takes the arguments that it had, less the constants."""

    def __init__(self, manifest: Manifest, site: Site) -> None:
        def launch(*args: Any) -> None:
            """Stands for the kernel's function, which isn't in the binary."""

        assert isinstance(launch, FunctionType)
        super().__init__(launch, Options(manifest.name), Parameters(launch, manifest.name))
        self._manifest, self._site, self._anchor = manifest, site, site.context._anchor()

    def __repr__(self) -> str:
        return f"<lanewise kernel {self._manifest.name} of a module on {self._site}>"

    def launch_config(self, shared_bytes: int = 0, max_group_size: int = 0) -> tuple[int, int]:
        """The fewest groups that fill the device, and their size."""
        name, site = self._manifest.name, self._site
        plan = Plan(name, self._manifest.code, site)
        return full_occupancy(name, site, plan.loaded, shared_bytes, max_group_size)

    def _code(self, signature: Signature, site: Site) -> Code:
        name, rank, leaves, code = self._manifest
        if site is not self._site or not compiling.runs_on(code.target, site.device):
            problem = (
                f"{code.target} and loaded on {self._site}, and can't run in this context on {site}"
            )
        elif signature.rank != rank:
            problem = "a launch in groups" if rank is None else f"a launch over {rank} axes"
        elif (given := list(_leaves(signature.arguments))) != leaves:
            problem = f"({'; '.join(leaves)}), but was given ({'; '.join(given)})"
        else:
            return code
        raise refusal(LaunchError, TypeError, f"{name} was compiled for {problem}")


class _NoSource(NamedTuple):
    name: str
    requests: tuple[()] = ()

    def exception(self, report: Sequence[int], count: int) -> BaseException:
        return RuntimeError(
            f"{count} work-items of {self.name} failed. A binary has no source; launch the kernel "
            "itself to see why."
        )


def _leaves(types: Sequence[ArgumentType]) -> Iterator[str]:
    for each in types:
        if isinstance(each, CompoundType):
            yield from _leaves(each.items)
        elif isinstance(each, ArrayType):
            adjacent = "no axis" if each.unit_axis is None else f"axis {each.unit_axis}"
            aligned = "" if each.aligned else ", unaligned"
            kind = f"{each.ndim}-dimensional array of {each.dtype}"
            yield f"{kind}, adjacent along {adjacent}{aligned}"
        elif isinstance(each, ScalarType):
            yield f"{'Python' if each.weak else 'NumPy'} scalar of {each.dtype}"
