"""What every layer of the front end uses: values, the context and the language's rules."""

from lanewise.compiler.frontend.core.context import Context
from lanewise.compiler.frontend.core.errors import SourceError
from lanewise.compiler.frontend.core.protocol import Value
from lanewise.compiler.frontend.core.registry import builtin, method

__all__ = ["Context", "SourceError", "Value", "builtin", "method"]
