"""Format 1 of a kernel: a pickle of protocol 4, with no bytecode and none of our modules' names.

Its persistent ids are `lw.` and a public name, or the keys of `MAKERS`, which it calls. Users'
files hold both, so each key goes on taking the arguments that it takes now.
"""

from __future__ import annotations

import importlib
import io
import operator
import pickle
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, lru_cache
from types import CellType, FunctionType, ModuleType
from typing import Any

from lanewise.api.kernels import Kernel, kernel
from lanewise.api.launch.parameters import PICKLED_CLASSES
from lanewise.api.pickling import classes, functions, names
from lanewise.api.pickling.pickled_classes import PickledClasses
from lanewise.compiler.signature import Options
from lanewise.errors import Error, error_of
from lanewise.language.host import ORIGINALS, host_function

_HEAP_TYPE = 1 << 9
"""The flag of a class that Python code may have made, unlike the type of `None`."""
_CACHED = type(lru_cache(len))

RECENT = 64
"""How many unpickled kernels are cached, as a worker may get the same bytes with every task."""
LARGE = 1 << 20
"""A larger pickle isn't cached, which bounds the cache's memory."""


def _kernel(function: FunctionType, options: dict[str, Any]) -> Kernel:
    rules = options.pop("rules", None)
    made: Kernel = kernel(function, **options)
    return Kernel(function, replace(made._program.options, rules=rules)) if rules else made


MAKERS: dict[str, Callable[..., Any]] = {
    "kernel": _kernel,
    "function": functions.make,
    "fill function": functions.fill,
    "cell": CellType,
    "import": importlib.import_module,
    "module": ModuleType,
    "class": classes.make_class,
    "dataclass": classes.make_dataclass,
    "enum": classes.make_enum,
    "named tuple": classes.make_named_tuple,
    "fill class": classes.fill,
}


class _Call:
    """Comes out of a pickle as the result of a call."""

    def __init__(self, function: Callable[..., Any], *arguments: object) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


class _Writer(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, 4)
        self._ids = {key: f"lw.{name}" for key, name in names.public_names().items()}
        self._ids |= {id(maker): name for name, maker in MAKERS.items()}
        self._namespaces: dict[int, dict[str, Any]] = {}
        """For each module's globals, the dict that its functions' copies share in their place."""
        self.functions: list[tuple[FunctionType, dict[str, Any]]] = []
        """Each pickled function, with the globals and closure values that it reads."""

    def persistent_id(self, thing: object) -> str | None:
        return self._ids.get(id(thing))

    def reducer_override(self, thing: Any) -> Any:
        """A maker and its arguments. A sixth item fills in the third, which may lead back here."""
        match thing:
            case Kernel() if not names.is_importable(thing):
                usual = vars(Options(""))  # left out, so that a release which lacks one can read it
                options = {k: v for k, v in vars(thing._program.options).items() if v != usual[k]}
                return _kernel, (thing._function, options)
            case FunctionType() if not names.is_importable(thing):
                return self._function(thing)
            case type() if thing.__flags__ & _HEAP_TYPE and not names.is_importable(thing):
                return *classes.describe(thing), None, None, classes.fill
            case _ if isinstance(thing, _CACHED) and not names.is_importable(thing):
                cached: Any = thing
                settings = cached.cache_parameters()
                decorator = _Call(lru_cache, settings["maxsize"], settings["typed"])
                return operator.call, (decorator, cached.__wrapped__)
            case ModuleType():
                is_named = names.has_importable_home(thing.__name__)
                return importlib.import_module if is_named else ModuleType, (thing.__name__,)
            case CellType():  # a function that shares it fills it in
                return CellType, ()
            case classmethod() | staticmethod():
                return type(thing), (thing.__func__,)
            case property():
                return type(thing), (thing.fget, thing.fset, thing.fdel)
            case cached_property():
                return type(thing), (thing.func,)
        return NotImplemented

    def _function(self, function: FunctionType) -> Any:
        if function in ORIGINALS:
            return host_function, (ORIGINALS[function],)
        home = function.__globals__
        fresh = {str(name): home[name] for name in ("__name__", "__package__") if name in home}
        namespace = self._namespaces.setdefault(id(home), fresh)
        arguments, state = functions.describe(function, namespace)
        self.functions.append((function, state["globals"] | state["captured"]))
        return functions.make, arguments, state, None, None, functions.fill


class _Probe(_Writer):
    """Stops at the first function, to tell whose value it is that can't be pickled."""

    def _function(self, function: FunctionType) -> Any:
        return tuple, ()


class _Reader(pickle.Unpickler):
    def __init__(self, data: bytes) -> None:
        super().__init__(io.BytesIO(data))
        self.classes: list[type] = []

    def persistent_load(self, name: str) -> Any:
        if name == "fill class":
            return self._fill_class
        return names.public(name.removeprefix("lw.")) if name.startswith("lw.") else MAKERS[name]

    def _fill_class(self, kind: type, state: Any) -> None:
        was_here = names.lookup(kind.__module__, kind.__qualname__) is kind
        if not was_here:
            classes.fill(kind, state)
            self.classes.append(kind)


def dumps(original: Kernel) -> bytes:
    file = io.BytesIO()
    writer = _Writer(file)
    try:
        writer.dump(original)
    except (MemoryError, Warning):
        raise
    except Exception as error:
        message = f"{original._name} can't be pickled: {_culprit(writer)}{error}"
        raise error_of(Error, TypeError, message) from error
    return file.getvalue()


def loads(data: bytes) -> Kernel:
    return _open(data) if len(data) > LARGE else _open_once(data)


def _open(data: bytes) -> Kernel:
    reader = _Reader(data)
    try:
        copy = reader.load()
    except MemoryError:
        raise
    except Exception as error:
        kind = ImportError if isinstance(error, ImportError) else ValueError
        message = f"a pickled kernel can't be opened: {type(error).__name__}: {error}"
        raise error_of(Error, kind, message) from error
    if not isinstance(copy, Kernel):
        message = f"a pickled kernel can't be opened: it holds a {type(copy).__name__}"
        raise error_of(Error, ValueError, message)
    if reader.classes:
        copy._function.__globals__[PICKLED_CLASSES] = PickledClasses(reader.classes)
    return copy


_open_once = lru_cache(maxsize=RECENT)(_open)


def _culprit(writer: _Writer) -> str:
    """The start of a sentence that says which value has stopped the writer, if that is known."""
    for function, values in reversed(writer.functions):
        for name, value in values.items():
            try:
                _Probe(io.BytesIO()).dump(value)
            except Exception:
                return f"{function.__name__} reads `{name}`, and "
    return ""
