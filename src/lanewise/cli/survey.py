"""What this machine has: the software, the settings, and each back end's devices."""

from __future__ import annotations

import dataclasses
import os
import platform
import shutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial
from importlib import metadata
from typing import Any, TypedDict

from lanewise._version import VERSION
from lanewise.cli import subprocesses
from lanewise.compiler import cache
from lanewise.errors import Error
from lanewise.runtime.contexts import discovery
from lanewise.runtime.contexts.device import Device
from lanewise.runtime.trace import recording

_DEFAULT, _SETTINGS = "default", "settings"
"""The steps other than the back ends."""

_FAULTS = {
    _DEFAULT: "There is no default device",
    _SETTINGS: "The settings can't be checked",
    subprocesses.EXIT: "A driver didn't end well",
}


class DeviceFacts(TypedDict):
    device: str
    index: int
    name: str
    target: str
    memory: dict[str, int]
    features: list[str]
    limits: dict[str, Any]


class BackendFacts(TypedDict):
    driver: str | None
    devices: list[DeviceFacts]
    missing: str | None
    """Why it has no device."""
    problems: list[str]
    """What is wrong with hardware that is there, with its driver, or with a setting."""


class Survey(TypedDict):
    versions: dict[str, str]
    system: str
    settings: dict[str, str]
    default: str | None
    backends: dict[str, BackendFacts]
    problems: list[str]


def take(backends: Collection[str], seconds: float) -> Survey:
    survey = Survey(
        versions=_versions(),
        system=_system(),
        settings={name: value for name, value in sorted(os.environ.items()) if _is_setting(name)},
        default=None,
        backends={},
        problems=[],
    )
    # The CPU's driver reads variables too. Finding the default could start the other drivers.
    needs_default = os.environ.get("LANEWISE_DEVICE") or len(backends) == len(discovery.BACKENDS)
    steps = [*dict.fromkeys([*backends, "cpu"]), *[_DEFAULT] * bool(needs_default), _SETTINGS]
    for step, state, value in subprocesses.run(f"{__name__}:look_at", steps, seconds):
        if step in discovery.BACKENDS:
            survey["backends"][step] = value if state == "ok" else _facts(None, [], [value], "")
        elif state != "ok":
            survey["problems"].append(f"{_FAULTS[step]}: {value}")
        elif step == _DEFAULT:
            survey["default"] = value
        else:
            survey["problems"] += value
    if "cpu" not in backends:
        survey["problems"] += survey["backends"].pop("cpu")["problems"]
    return survey


def has_problems(survey: Survey) -> bool:
    return bool(survey["problems"]) or any(each["problems"] for each in survey["backends"].values())


def look_at(step: str) -> BackendFacts | str | list[str]:
    """Runs in the child process."""
    if step == _DEFAULT:
        return str(discovery.device())
    if step == _SETTINGS:
        return list(_wrong_settings())
    backend = discovery.find_backend(step)
    devices, problems = [], list(backend.found.problems)
    for device in backend.devices:
        try:
            devices.append(_device(device))
        except Error as error:
            problems.append(f"{device}: {error}")
    return _facts(backend.found.software or None, devices, problems, backend.found.absence)


def _wrong_settings() -> Iterator[str]:
    """Checks the variables that no driver reads, which a program would trip over only later."""
    from lanewise.api.launch import hostcall_plan
    from lanewise.compiler import inspection
    from lanewise.compiler.targets.cpu.instruction_sets import instruction_set

    for check in (
        recording.check_environment,
        cache.check_environment,
        hostcall_plan.check_environment,
        inspection.check_environment,
        partial(instruction_set, "cpu"),
    ):
        try:
            check()
        except Error as error:
            yield str(error)
    if (python := os.environ.get("LANEWISE_PYTHON")) and not shutil.which(python):
        yield f"LANEWISE_PYTHON is {python!r}, but there is no such program"


def _facts(
    driver: str | None, devices: list[DeviceFacts], problems: list[str], absence: str
) -> BackendFacts:
    missing = None if devices else "; ".join(problems) or absence or "its driver finds no device"
    return BackendFacts(driver=driver, devices=devices, missing=missing, problems=problems)


def _device(device: Device) -> DeviceFacts:
    device._impl.driver.start()
    return DeviceFacts(
        device=str(device),
        index=device.index,
        name=device.name,
        target=device._impl.driver.target,
        memory=device.memory_info()._asdict(),
        features=sorted(device.features),
        limits=dataclasses.asdict(device.limits),
    )


def _versions() -> dict[str, str]:
    versions = {"lanewise": VERSION, "python": platform.python_version()}
    for package in ("llvmlite", "numpy"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def _system() -> str:
    parts = [f"{platform.system()} {platform.release()} on {platform.machine()}"]
    with suppress(OSError):
        parts.append(platform.freedesktop_os_release()["PRETTY_NAME"])
    return ", ".join([*parts, " ".join(platform.libc_ver())]).strip(", ")


def _is_setting(name: str) -> bool:
    return name.startswith("LANEWISE_") or name.endswith("_VISIBLE_DEVICES")
