"""`lanewise check`."""

from __future__ import annotations

import re
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext

import click

from lanewise.cli import options, report, subprocesses, survey
from lanewise.runtime.contexts import discovery


def _spec(text: str) -> str:
    if not re.fullmatch(rf"({'|'.join(discovery.BACKENDS)})(:\d+)?", text):
        known = ", ".join(discovery.BACKENDS)
        message = f"{text!r} is neither a back end ({known}) nor a device, such as cpu:0"
        raise click.BadParameter(message)
    return text


@click.command()
@click.argument("devices", nargs=-1, type=_spec)
@click.option("--device", "named", multiple=True, type=_spec, hidden=True)  # as in `mlir run`
@options.timeout
def check(devices: tuple[str, ...], named: tuple[str, ...], timeout: int) -> None:
    """Run a short self-test, and print a report to paste into a bug.

    It runs on every device, or on DEVICES: each is a back end, such as hip, or one device, such as
    cuda:1. The status is 1 if a test fails, if a GPU is there but can't be used, if a setting is
    wrong, or if one of DEVICES is missing.
    """
    specs = dict.fromkeys(devices + named)
    backends = dict.fromkeys(spec.partition(":")[0] for spec in specs) or discovery.BACKENDS
    found = survey.take(backends, timeout)
    report.show(report.machine(found))

    present = [each["device"] for facts in found["backends"].values() for each in facts["devices"]]
    chosen = [name for name in present if not specs or any(_names(spec, name) for spec in specs)]
    faults = [f"{spec} is missing" for spec in specs if not any(_names(spec, n) for n in chosen)]
    faults += [
        f"{name} has a problem" for name, each in found["backends"].items() if each["problems"]
    ]
    faults += map(_fault, found["problems"])
    for device in chosen:
        results = _test(device, timeout)
        report.show(_table(device, results))
        if any(word not in ("ok", "skipped") for word, _ in results.values()):
            faults.append(f"{device} failed its test")
    verdict = f"FAILED: {'; '.join(faults)}" if faults else f"Passed on {', '.join(chosen)}"
    report.show(["", verdict])
    sys.exit(int(bool(faults)))


def _fault(problem: str) -> str:
    """The short form of a problem that the report has shown."""
    setting = re.search(r"LANEWISE_\w+", problem.partition("\n")[0])
    return f"{setting[0]} is wrong" if setting else problem[0].lower() + problem[1:].split(":")[0]


def _names(spec: str, device: str) -> bool:
    return spec in (device, device.partition(":")[0])


def _test(device: str, seconds: int) -> dict[str, tuple[str, str]]:
    """For each test, a word for how it went, and the details."""
    from lanewise.cli import self_test

    steps = list(self_test.TESTS)
    results = dict.fromkeys(steps, ("not run", ""))
    with tempfile.TemporaryDirectory(prefix="lanewise-") as cache:  # so that all is compiled
        settings = {"LANEWISE_DEVICE": device, "LANEWISE_CACHE_DIR": cache}
        outcomes = subprocesses.run(f"{self_test.__name__}:run", steps, seconds, settings)
        with closing(outcomes), _progress(device, steps) as advance:
            for step, state, value in outcomes:
                if state == "ok":
                    results[step] = ("skipped", value) if value else ("ok", "")
                else:
                    results[step] = state.upper(), value
                if state == "hung":  # each of the others might take as long
                    break
                advance()
    return results


def _table(device: str, results: dict[str, tuple[str, str]]) -> Iterator[str]:
    counts = Counter(word.lower() for word, _ in results.values())
    yield ""
    yield f"Self-test of {device}: {', '.join(f'{count} {word}' for word, count in counts.items())}"
    first_with: dict[str, str] = {}
    for step, (word, details) in results.items():
        if details and (first := first_with.setdefault(details, step)) != step:
            details = f"as for {first}"
        yield from report.row(step, f"{word}: {details}" if details else word)


@contextmanager
def _progress(device: str, steps: list[str]) -> Iterator[Callable[[], None]]:
    """Shows the running step on standard error, until the function that it gives is called."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn

    console, places = Console(stderr=True), enumerate(steps)
    columns = SpinnerColumn(), device, BarColumn(), MofNCompleteColumn(), "{task.description}"
    bar = Progress(*columns, console=console, transient=True)
    task = bar.add_task("", total=len(steps))

    def advance() -> None:
        done, step = next(places, (len(steps), ""))
        bar.update(task, completed=done, description=step)
        if step and not console.is_interactive:
            click.echo(f"{device} [{done + 1}/{len(steps)}] {step}", err=True)

    with bar if console.is_interactive else nullcontext():
        advance()
        yield advance
