"""Kernels made from text. The text goes into `linecache`, as a notebook's cells do."""

import cmath
import itertools
import linecache
import math
import textwrap
from types import SimpleNamespace

import numpy as np
from ml_dtypes import bfloat16

import lanewise as lw

MODULES = {"cmath": cmath, "math": math, "np": np, "lw": lw, "bfloat16": bfloat16}

_numbers = itertools.count()


def define(source, **names):
    """Run `source` with the usual modules and `names` as its globals, and return them all."""
    source = textwrap.dedent(source)
    filename = f"<conformance-{next(_numbers)}>"
    linecache.cache[filename] = len(source), None, source.splitlines(keepends=True), filename
    names = {"__name__": __name__, **MODULES, **names}
    exec(compile(source, filename, "exec"), names)
    return SimpleNamespace(**names)
