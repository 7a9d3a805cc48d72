"""A kernel that is a method: `instance.step.over(n)(x)` passes the instance first."""

from __future__ import annotations

from functools import partial
from typing import Any

from lanewise._native import Kernel


class BoundLaunch(partial[None]):
    def compile(self, /, *args: Any, **kwargs: Any) -> Any:
        """The result is no method: its launches take the instance too."""
        launch: Any = self.func
        return launch.compile(*self.args, *args, **kwargs)


class BoundKernel:
    def __init__(self, kernel: Kernel, instance: object) -> None:
        self.__func__: Any = kernel
        self.__self__ = instance

    def __repr__(self) -> str:
        return f"<{self.__func__!r} as a method of {self.__self__!r}>"

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        self.__func__(self.__self__, *args, **kwargs)

    def __getitem__(self, sizes: Any) -> BoundLaunch:
        return BoundLaunch(self.__func__[sizes], self.__self__)

    def over(self, shape: Any, stream: Any = None, device: Any = None) -> BoundLaunch:
        return BoundLaunch(self.__func__.over(shape, stream, device), self.__self__)

    def compile(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__func__.compile(self.__self__, *args, **kwargs)
