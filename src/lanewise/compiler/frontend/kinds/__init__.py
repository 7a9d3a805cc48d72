"""How each kind of value behaves. Importing this package completes the kinds of `core/`."""

from lanewise.compiler.frontend.kinds import arrays, enums, numbers, ranges, statics, text, tuples

__all__ = ["arrays", "enums", "numbers", "ranges", "statics", "text", "tuples"]
