"""The typed, structured IR. `ops` is the table of its operations.

A body is a list of statements. An `Op` is also the value that it computes, which later statements
of the same body, and the bodies inside them, may use. Only `Variable`s carry a value out of a body
or around a loop. Each stands for one join of paths, as a phi node does, so an analysis that keeps
one fact for each variable loses nothing.
"""

from lanewise.compiler.ir.nodes import *  # noqa: F403
from lanewise.compiler.ir.types import *  # noqa: F403
