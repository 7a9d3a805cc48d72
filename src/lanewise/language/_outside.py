"""The error for calling a kernel-only function from plain Python."""

from lanewise.errors import Error, error_of


def outside_kernel(name: str) -> Error:
    return error_of(
        Error,
        RuntimeError,
        f"lw.{name}() has a meaning only inside a kernel, but plain Python called it. "
        "Decorate the function with @lw.kernel and launch it.",
    )
