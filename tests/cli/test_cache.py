import json
import uuid

import numpy as np
import pytest
from click.testing import CliRunner

import lanewise as lw
from lanewise.cli import main


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def command(line):
    result = CliRunner().invoke(main, line)
    assert result.exit_code == 0, result.output
    return result.output


def compile_something():
    new = uuid.uuid4().int % 2**60

    @lw.kernel
    def store(x):
        x[0] = new

    store.compile(np.zeros(1, np.int64), target="cpu")


def test_it_shows_and_clears_the_entries_and_nothing_else(folder, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_BYTES", str(48 << 20))
    compile_something()
    sizes = [path.stat().st_size for path in folder.rglob("*") if path.is_file()]
    others = {folder / "my.entry", folder / "a" / "notes.txt", folder / "mine" / "my.entry"}
    for path in others:
        path.parent.mkdir(exist_ok=True)
        path.write_text("the user's")

    facts = {
        "folder": str(folder),
        "entries": len(sizes),
        "bytes": sum(sizes),
        "max_bytes": 48 << 20,
    }
    assert sizes and json.loads(command("cache --json")) == facts
    shown = command("cache")
    assert f"{folder}\nentries  {len(sizes)}\n" in shown and "of at most 48 MiB" in shown
    assert command("cache clear").startswith(f"Removed {len(sizes)} entr")
    assert {path for path in folder.rglob("*") if path.is_file()} == others

    compile_something()
    assert json.loads(command("cache --json"))["entries"] > 0


def test_a_cache_that_is_not_there_is_empty_and_is_not_made(folder):
    assert "entries  0\n" in command("cache")
    assert command("cache clear").startswith("Removed 0 entries") and not folder.exists()


def test_a_folder_that_cannot_be_read_is_named(folder):
    folder.touch()
    result = CliRunner().invoke(main, "cache clear")
    assert result.exit_code == 1 and f"Not a directory: '{folder}" in result.output


@pytest.mark.parametrize("line", ["cache", "cache --json", "cache clear"])
@pytest.mark.parametrize(
    ("name", "value"), [("LANEWISE_CACHE_BYTES", "1G"), ("LANEWISE_CACHE_DIR", __file__)]
)
def test_a_wrong_setting_is_named(folder, lanewise, line, name, value):
    done = lanewise(line, **{name: value})
    assert done.returncode == 1 and f"{name} is {value!r}, but" in done.stderr
