"""Write a GPU kernel once, as a Python function, and run it on a GPU or on the CPU."""

from lanewise.errors import CompileError, DriverError, Error, LaunchError, OutOfMemoryError

__all__ = ["CompileError", "DriverError", "Error", "LaunchError", "OutOfMemoryError"]
