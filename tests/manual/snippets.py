"""The code blocks of the manual, and the program that a page's blocks make when read in order.

`python` and `sh` blocks run. A `text` block right after one is what that prints, with `...` for
whatever may vary. A comment before a block changes that:

    <!-- needs: torch cuda -->   only with these modules, programs and back ends
    <!-- save as: scale.c -->    the block is a file that later ones use

Commands that set a machine up, or that would run these very tests, are not run.
"""

import doctest
import importlib.util
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from markdown_it import MarkdownIt

import lanewise as lw
from lanewise.runtime.contexts.discovery import BACKENDS

ROOT = Path(__file__).parents[2]
_FILES = ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))
PAGES = {page.name: page for page in _FILES}
_SET_UP = r"\b(make|pip|apt|pytest|git|with-rig) "
_END = "\0\n"
_COMMAND = 'lanewise() { python -m lanewise "$@"; }\n'
"""The Lanewise under test, wherever its script may be installed."""


@dataclass
class Block:
    line: int
    language: str
    code: str
    notes: dict = field(default_factory=dict)
    output: str | None = None

    @property
    def needs(self):
        return self.notes.get("needs", "")

    @property
    def sets_up(self):
        return self.language == "sh" and re.search(_SET_UP, re.sub(r"#.*", "", self.code))

    @property
    def program(self):
        """As Python, or `None` if there is nothing to run."""
        if self.sets_up:
            return None
        if name := self.notes.get("save as"):
            return f"__import__('pathlib').Path({name!r}).write_text({self.code!r})\n"
        if self.language == "sh":
            command = ["bash", "-ec", _COMMAND + self.code]
            return f"__import__('subprocess').run({command!r}, check=True)\n"
        return self.code if self.language == "python" else None


def blocks(page):
    found, notes, previous = [], {}, None
    for token in MarkdownIt().parse(page.read_text()):
        if token.type == "html_block":
            notes |= re.findall(r"<!-- (needs|save as): (.+?) -->", token.content)
        elif token.type == "fence" and token.info == "text" and previous == "fence":
            found[-1].output = token.content
        elif token.type == "fence":
            found.append(Block(token.map[0] + 1, token.info, token.content, notes))
            notes = {}
        previous = token.type
    return found


def lacking(needs):
    return [name for name in needs.split() if not _has(name)]


def _has(name):
    if name in BACKENDS:
        return lw.devices(name)
    if name == "gpu":
        return lw.device().backend != "cpu"
    return shutil.which(name) or importlib.util.find_spec(name)


def run(page, needs, folder):
    """Run the blocks that need nothing, or just that, and check what they print."""
    chosen = [block for block in blocks(page) if block.program and block.needs in ("", needs)]
    script = folder / "page.py"
    script.write_text(
        "".join(
            f"# {page.name}:{block.line}\n{block.program}print(end={_END!r}, flush=True)\n"
            for block in chosen
        )
    )
    (folder / "examples").symlink_to(ROOT / "examples")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    # A page may clear the cache.
    settings = {"PATH": path, "LANEWISE_CACHE_DIR": str(folder / "cache")}
    ran = subprocess.run(
        [sys.executable, script],
        cwd=folder,
        env=os.environ | settings,
        capture_output=True,
        text=True,
        timeout=600,
    )
    *outputs, _ = ran.stdout.split(_END)
    for block, output in zip(chosen, outputs, strict=False):
        if block.output is not None:
            same = doctest.OutputChecker().check_output(block.output, output, doctest.ELLIPSIS)
            assert same, f"{page.name}:{block.line} printed:\n{output}"
    assert ran.returncode == 0, f"{page.name}, after {len(outputs)} blocks:\n{ran.stderr}"
    assert len(outputs) == len(chosen)
