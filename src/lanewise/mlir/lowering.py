"""From a program in MLIR's gpu dialect to an object file, and on to an executable."""

from __future__ import annotations

import itertools
import re
import tempfile
from pathlib import Path

from lanewise.errors import CompileError, error_of
from lanewise.mlir import library_path, targets, tools

_BLOCKING = re.compile(
    r"^ *(?:(%[\w$.-]+) = )?gpu\.(alloc|dealloc|memcpy|memset) +(?!async|host_shared| )(.*)$",
    re.MULTILINE,
)
_MAIN = "define i32 @main() {\n  call void @mlir.main()\n  ret i32 0\n}\n"


def lower(source: Path, target: str) -> bytes:
    """An object file."""
    given = to_llvm_dialect(source, target).encode(errors="surrogateescape")
    return to_object(tools.run("mlir-translate", "-mlir-to-llvmir", given=given))


def to_llvm_dialect(source: Path, target: str) -> str:
    program = _passes(targets.first_passes(source.read_bytes(), target), "", source.absolute())
    has_threads = bool(re.search(r"\basync\.(execute|func)\b", program))
    if has_threads and " host_shared " not in program:
        program = _passes("func.func(gpu-async-region)", program)
    program = _with_tokens(program)
    with tempfile.TemporaryDirectory(prefix="lanewise-") as name:
        if (way := targets.choose(program, target, folder := Path(name))) is None:
            message = (
                f"{source} has kernels, and MLIR makes none for the target {target}. They need a "
                "GPU; to lower them for one that isn't here, use --emit with --target"
            )
            raise error_of(CompileError, ValueError, message)
        return way.after(_passes(way.passes(has_threads), way.before(program), folder=folder))


def link(code: Path, executable: Path) -> None:
    libraries = tools.support_libraries()
    folders = {f"-Wl,-rpath,{library.parent}" for library in libraries}
    inputs = code, library_path(), *libraries
    tools.run("cc", "-Wl,--as-needed", *inputs, "-lm", *folders, "-o", executable)


def _passes(passes: str, program: str, path: Path | str = "-", folder: Path | None = None) -> str:
    """The result has each line's place in the source, so that later errors show that."""
    options = f"-pass-pipeline=builtin.module({passes})", "-mlir-print-debuginfo"
    given = program.encode(errors="surrogateescape")
    result = tools.run("mlir-opt", path, *options, given=given, folder=folder)
    return result.decode(errors="surrogateescape")


def _with_tokens(program: str) -> str:
    """MLIR lowers these operations only in their async form.

    Its own pass for that changes host-shared allocations too, which it then can't lower.
    """
    numbers = itertools.count()

    def rewrite(found: re.Match[str]) -> str:
        memref, operation, rest = found.groups()
        before, after = (f"%lanewise.token{next(numbers)}" for _ in range(2))
        results = f"{memref}, {after}" if memref else after
        work = f"{results} = gpu.{operation} async [{before}] {rest}"
        return f"{before} = gpu.wait async\n{work}\ngpu.wait [{after}]"

    return _BLOCKING.sub(rewrite, program)


def to_object(code: bytes) -> bytes:
    """From LLVM IR. Where `main` gives no result, the program's status is 0."""
    code, renamed = re.subn(rb"(?m)^((?:define| +call) void @)main\(\)", rb"\1mlir.main()", code)
    code += _MAIN.encode() * bool(renamed)
    code = tools.run("opt", "-O2", given=code)  # which splits the async dialect's coroutines too
    return tools.run("llc", "-O2", "-relocation-model=pic", "-filetype=obj", given=code)
