"""Intel's GPUs, through Level Zero's loader."""

from __future__ import annotations

from contextlib import suppress

from lanewise.drivers import host
from lanewise.drivers.level_zero.binding import (
    LIBRARY,
    SIGNATURES,
    SINCE,
    Binding,
    Flag,
    InitDriverTypeDesc,
    Result,
)
from lanewise.drivers.level_zero.calls import Calls
from lanewise.drivers.level_zero.contexts import Platform
from lanewise.drivers.level_zero.driver import LevelZeroDriver
from lanewise.drivers.level_zero.hardware import Hardware
from lanewise.drivers.protocol import Discovery
from lanewise.errors import DriverError, Error

NO_GPU = (
    "Level Zero finds no GPU. It needs Intel's driver (libze_intel_gpu.so.1), and the right to "
    "open /dev/dri/renderD*, which the group `render` usually has"
)


def discover() -> Discovery:
    """Most computers with an Intel GPU have no compute driver, so its absence isn't a problem."""
    try:
        api = Binding()
    except OSError as error:
        return Discovery([], [], f"Level Zero's loader can't be loaded: {error}")
    if missing := [name for name in SIGNATURES if name not in SINCE and name not in api]:
        return Discovery([], [], f"{LIBRARY} is too old: it lacks {missing[0]}")
    try:
        handles = _start(Calls(api, "Level Zero's loader"))
    except Error as error:
        return Discovery([], [str(error)])
    found = Discovery([], [], NO_GPU, ", ".join(host.loaded_libraries("libze_")))
    for handle in handles:
        try:
            _add_devices(Platform(api, handle), found)
        except Error as error:
            found.problems.append(str(error))
    return found._replace(absence="") if found.drivers or found.problems else found


def _start(calls: Calls) -> list[int]:
    """The handles of the drivers of GPUs."""
    if "zeInitDrivers" in calls.api:
        wanted = InitDriverTypeDesc(flags=Flag.INIT_DRIVER_TYPE_FLAG_GPU)
        with suppress(DriverError):  # the loader may be newer than the drivers
            if handles := calls.each("zeInitDrivers", after=(wanted,)):
                return handles
    status = calls.status("zeInit", Flag.INIT_FLAG_GPU_ONLY)
    if status == Result.UNINITIALIZED:
        return []
    calls.require("zeInit", status)
    return calls.each("zeDriverGet")


def _add_devices(platform: Platform, found: Discovery) -> None:
    for handle in platform.devices:
        calls = Calls(platform.calls.api, "a Level Zero device", platform.handle)
        try:
            if calls.struct("zeDeviceGetProperties", handle).type != Flag.DEVICE_TYPE_GPU:
                continue
            hardware = Hardware(calls, handle)
        except DriverError as error:
            found.problems.append(str(error))
            continue
        platform.max_allocation = min(platform.max_allocation, hardware.max_allocation)
        index = len(found.drivers)
        found.drivers.append(LevelZeroDriver(calls, hardware, platform.context, index, {}))
