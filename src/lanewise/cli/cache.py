"""`lanewise cache`."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import suppress

import click

from lanewise.cli import options, report
from lanewise.compiler import cache as store


@click.group(invoke_without_command=True, subcommand_metavar="[clear]")
@options.as_json
@click.pass_context
def cache(context: click.Context, as_json: bool) -> None:
    """Show the cache of compiled kernels, or clear it."""
    store.check_environment()
    if context.invoked_subcommand:
        if as_json:
            raise click.UsageError(f"--json doesn't go with {context.invoked_subcommand}")
        return
    folder, sizes = os.path.abspath(store.directory()), [size for _, size in _entries()]
    if as_json:
        facts = {
            "folder": folder,
            "entries": len(sizes),
            "bytes": sum(sizes),
            "max_bytes": store.bound(),
        }
        report.show([json.dumps(facts, indent=2)])
    else:
        size = f"{report.size(sum(sizes))} of at most {report.size(store.bound())}"
        report.show([f"folder   {folder}", f"entries  {len(sizes)}", f"size     {size}"])


@cache.command()
def clear() -> None:
    """Remove every entry, and no other file. Running programs aren't disturbed."""
    sizes = []
    for path, size in _entries():
        with suppress(FileNotFoundError):
            os.unlink(path)
            sizes.append(size)
    count = f"{len(sizes)} {'entry' if len(sizes) == 1 else 'entries'}"
    report.show([f"Removed {count}, {report.size(sum(sizes))}, from {store.directory()}"])


def _entries() -> Iterator[tuple[str, int]]:
    for entry in store.entries():
        with suppress(FileNotFoundError):  # another process may be pruning
            yield entry.path, entry.stat().st_size
