"""The manifest: a line of JSON in Lanewise's binaries that says how to launch them.

It is a comment at the end of PTX, lies past all that an ELF object's headers point to, and is a
debugging instruction inside SPIR-V. If the code has assumptions about its launch, the line also
holds general code. The keys keep their first names, such as `premises` for the assumptions.
"""

from __future__ import annotations

import base64
import json
import re
import zlib
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple, cast

from lanewise._contract import REPORT_WORDS
from lanewise.api.binaries import manifest_checks
from lanewise.api.launch import compiling
from lanewise.api.launch.geometry import full_occupancy
from lanewise.api.launch.launcher import Launcher, Program
from lanewise.api.launch.parameters import Parameters
from lanewise.api.launch.plans import LaunchPlan
from lanewise.compiler.code import Coarsening, Code, Parameter, Scratch, Source
from lanewise.compiler.failures import Sites
from lanewise.compiler.signature import (
    ANY_LAUNCH,
    ArgumentType,
    ArrayType,
    Options,
    ScalarType,
    Signature,
    flatten,
)
from lanewise.errors import Error, error_of
from lanewise.runtime.contexts.device_context import DeviceContext

*_EARLIER, MARKER = (b"\n// lanewise manifest %d: " % number for number in (1, 2, 3))
"""Formats 1 and 2 are only read. Their code can't be stopped, and doesn't say how long its reports
are. Format 1 never has assumptions or coarsening either."""

_MAX_BYTES = 200_000
"""The longest manifest: it must fit in one SPIR-V instruction."""

_ARRAY = re.compile(r"(\d+)-dimensional array")
"""Matches the start of `_leaves`' description of an array."""


class Manifest(NamedTuple):
    name: str
    rank: int | None
    leaves: list[str]
    code: Code
    general: Code

    def kernel(self, devctx: DeviceContext) -> StoredKernel:
        return StoredKernel(self, devctx)


def attached(name: str, signature: Signature, code: Code, general: Code | None = None) -> bytes:
    """The binary with its manifest. `general` is for the launches that `code` can't take."""
    leaves = list(_leaves(signature.arguments))
    fields = {"name": name, "rank": signature.rank, "leaves": leaves, **_fields(code)}
    if general:
        # In capitals, so that no search of the assembly for an instruction finds one here.
        packed = base64.b32encode(zlib.compress(general.binary)).decode()
        fields["general"] = {**_fields(general), "binary": packed}
    text = json.dumps(fields).encode()
    if general and len(text) > _MAX_BYTES:
        return attached(name, signature, general)
    return compiling.targets.with_note(code.binary, MARKER + text + b"\n")


def _fields(code: Code) -> dict[str, Any]:
    return {
        "target": code.target,
        "entry": code.entry,
        "parameters": code.parameters,
        "reads": sorted(code.reads),
        "writes": sorted(code.writes),
        "shared_bytes": code.shared_bytes,
        "scratch": code.scratch,
        "flat_groups": code.flat_groups,
        "premises": code.assumptions,
        "apart": code.no_alias,
        "widening": code.coarsening,
        "rmw": sorted(code.atomics),  # as a search of the assembly for "atom" must not find this
        "report_words": code.report_words,
        "stoppable": code.is_stoppable,
        "sizes": code.sizes,
    }


def read(binary: bytes) -> Manifest | None:
    body, marker, text = binary.rpartition(max(MARKER, *_EARLIER, key=binary.rfind))
    if not marker:
        return None
    text, _, rest = text.partition(b"\n")
    try:
        fields = json.loads(text)
        name = fields["name"]
        code = general = _code(name, fields, binary if rest else body)
        if code.has_assumptions or fields.get("general"):
            other = fields["general"]
            packed = base64.b32decode(other["binary"][:_MAX_BYTES])
            general = _code(name, other, zlib.decompress(packed))
        manifest = Manifest(name, fields["rank"], fields["leaves"], code, general)
        if not _is_valid(manifest):
            raise ValueError
        return manifest
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, zlib.error):
        message = "the binary is truncated or damaged: its manifest can't be read"
        raise error_of(Error, ValueError, message) from None


def _is_valid(manifest: Manifest) -> bool:
    name, rank, leaves, code, general = manifest
    ranks = [int(found[1]) if (found := _ARRAY.match(leaf)) else None for leaf in leaves]
    return (
        isinstance(name, str)
        and (rank is None or manifest_checks.is_below(rank, 2**31))
        and not general.has_assumptions
        and all(manifest_checks.is_valid(each, rank, ranks) for each in (code, general))
    )


def _code(name: str, fields: dict[str, Any], binary: bytes) -> Code:
    coarsening = None
    if fields.get("widening"):
        width, least_row, multiples = fields["widening"]
        coarsening = Coarsening(width, least_row, tuple((_word(*word), n) for word, n in multiples))
    return Code(
        target=fields["target"],
        entry=fields["entry"],
        binary=binary,
        module="",
        parameters=tuple(_word(*word) for word in fields["parameters"]),
        reads=frozenset(fields["reads"]),
        writes=frozenset(fields["writes"]),
        shared_bytes=fields["shared_bytes"],
        scratch=Scratch(*fields["scratch"]),
        flat_groups=fields["flat_groups"],
        sites=cast("Sites", _NoSource(name)),
        guards=(),
        assumptions=tuple(
            tuple((number, tuple(_word(*word) for word in words)) for number, words in terms)
            for terms in fields.get("premises", ())
        ),
        no_alias=fields.get("apart", False),
        coarsening=coarsening,
        atomics=frozenset(fields.get("rmw", ())),
        report_words=fields.get("report_words", REPORT_WORDS),
        is_stoppable=fields.get("stoppable", False),
        sizes=tuple((_word(*word), size) for word, size in fields.get("sizes", ())),
    )


def _word(source: int, leaf: int, axis: int) -> Parameter:
    return Parameter(Source(source), leaf, axis)


class StoredKernel(Launcher):
    """A kernel from a Lanewise binary. It takes its original arguments, without the constants."""

    def __init__(self, manifest: Manifest, devctx: DeviceContext) -> None:
        def prototype(*args: Any) -> None: ...

        def stored_code(signature: Signature, target: str) -> Code:
            is_usual = manifest.code.has_sizes(signature.words)
            return (
                manifest.code
                if is_usual and not signature.variant & ANY_LAUNCH
                else manifest.general
            )

        parameters = Parameters(cast("Any", prototype), manifest.name)
        super().__init__(Program(Options(manifest.name), parameters, stored_code))
        self._manifest, self._devctx, self._keep_alive = manifest, devctx, devctx.keep_alive()

    def __repr__(self) -> str:
        return f"<lanewise kernel {self._manifest.name} of a module on {self._devctx}>"

    def launch_config(self, shared_bytes: int = 0, max_group_size: int = 0) -> tuple[int, int]:
        """The fewest groups that fill the device, and their size."""
        name, devctx = self._manifest.name, self._devctx
        plan = LaunchPlan(name, self._manifest.code, devctx)
        return full_occupancy(name, devctx, plan.loaded, shared_bytes, max_group_size)

    def _code(self, signature: Signature, devctx: DeviceContext) -> Code:
        _, rank, leaves, code, general = self._manifest
        if devctx is not self._devctx or not compiling.runs_on(code.target, devctx.device):
            where = f"loaded on {self._devctx}, and can't run in this context on {devctx}"
            problem = f"{code.target} and {where}"
        elif signature.rank != rank:
            problem = "a launch in groups" if rank is None else f"a launch over {rank} axes"
        elif (given := list(_leaves(signature.arguments))) != leaves:
            problem = f"({'; '.join(leaves)}), but was given ({'; '.join(given)})"
        elif signature.words and not general.has_sizes(signature.words):
            word, size = next(x for x in general.sizes if signature.words(x[0]) != x[1])
            where = f"along axis {word.axis} of its argument {word.leaf}"
            problem = f"a size of {size} {where}, but was given {signature.words(word)}"
            raise self._mismatch(ValueError, problem)
        else:
            return super()._code(signature, devctx)
        raise self._mismatch(TypeError, problem)


class _NoSource(NamedTuple):
    name: str
    requests: tuple[()] = ()

    def place_of(self, report: Sequence[int]) -> Hashable:
        return self.name

    def exception(self, report: Sequence[int], count: int) -> BaseException:
        return RuntimeError(
            f"{count} work-items of {self.name} failed. A binary has no source; launch the kernel "
            "itself to see why."
        )


def _leaves(types: Sequence[ArgumentType]) -> Iterator[str]:
    for each in flatten(types):
        if isinstance(each, ArrayType):
            adjacent = "no axis" if each.unit_axis is None else f"axis {each.unit_axis}"
            aligned = "" if each.aligned else ", unaligned"
            kind = f"{each.ndim}-dimensional array of {each.dtype}"
            yield f"{kind}, adjacent along {adjacent}{aligned}"
        elif isinstance(each, ScalarType):
            yield f"{'Python' if each.weak else 'NumPy'} scalar of {each.dtype}"
