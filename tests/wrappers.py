"""Two ways for an array to reach a kernel inside something else."""

from dataclasses import dataclass

import lanewise as lw


@dataclass
class Fields:
    values: object


@dataclass
class Adapted:
    inner: object


lw.adapt.register(Adapted)(lambda adapted: adapted.inner)
