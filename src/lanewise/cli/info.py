"""`lanewise info`."""

from __future__ import annotations

import json
import sys

import click

from lanewise.cli import options, report, survey
from lanewise.runtime.contexts import discovery


@click.command()
@options.as_json
@options.timeout
def info(as_json: bool, timeout: int) -> None:
    """List the devices and their limits.

    For each back end with no device, say why. The status is 1 if a GPU is there but can't be used,
    or a setting is wrong.
    """
    found = survey.take(discovery.BACKENDS, timeout)
    report.show([json.dumps(found, indent=2)] if as_json else report.machine(found))
    sys.exit(int(survey.has_problems(found)))
