"""The runtime's classes are used through their public members, and native/ includes downwards."""

import ast
import re
from functools import cache
from pathlib import Path

import pytest

import lanewise as lw

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "src/lanewise"
FILES = *PACKAGE.rglob("*.py"), PACKAGE / "_native.pyi"
TREES = {str(path.relative_to(PACKAGE)): ast.parse(path.read_text()) for path in FILES}

STREAM = """
    submit call
    record point_after follow
    wait_for drain synchronize complete raise_failure add_error review with_state
    interrupt raise_if_cancelled note_timeout pending
    poll is_idle is_done is_held is_capturing is_abandoned is_reusable may_finish_alone
    claim expose schedule close after_fork
    devctx device driver handle borrowed exposed user is_users_own is_vacant tracer
    submitted finished cancelled timed_out lost has_failure scheduled suspended
"""

LEVELS = ["base", "queue", "drivers stream", "scheduler arrays launch"]
"""A folder of native/ includes its own headers, and those of lower levels."""


def classes(module):
    return [node for node in TREES[module].body if isinstance(node, ast.ClassDef)]


RUNTIME = {
    each.name: each for name in TREES if name.startswith("runtime/") for each in classes(name)
}
RUNTIME["_native.Stream"] = next(each for each in classes("_native.pyi") if each.name == "Stream")


@cache
def members(kind):
    """The names that a class defines, or inherits from a class of the runtime."""
    names = set()
    for node in kind.body:
        target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", node)
        names.add(getattr(target, "id", None) or getattr(target, "name", None))
    for node in ast.walk(kind):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self":
            names.add(node.attr)
    bases = (RUNTIME.get(ast.unparse(base)) for base in kind.bases)
    return names.union(*(members(base) for base in bases if base))


def members_in(modules):
    return set().union(*(members(each) for module in modules for each in classes(module)))


def foreign_uses(module):
    """Each use of an underscore member of a runtime's class that another module defines."""
    private = set().union(*map(members, RUNTIME.values())) - members_in([module]) - {"_impl"}
    (view,) = (each for each in classes("_native.pyi") if each.name == "View")
    private -= members(view)  # an `Array` is a view, so the package's part of it has underscores
    if not module.startswith("runtime/"):  # a class of its own layer may have the same name
        private -= members_in(["_native.pyi"]) - members(RUNTIME["_native.Stream"])
        private -= members_in(name for name in TREES if name.startswith(module.split("/")[0] + "/"))
    return [
        ast.unparse(node)
        for node in ast.walk(TREES[module])
        if isinstance(node, ast.Attribute)
        and re.match("_[a-z]", node.attr)
        and node.attr in private
    ]


def test_no_module_uses_the_underscore_members_of_another_s_class():
    assert {module: uses for module in TREES if (uses := foreign_uses(module))} == {}


@pytest.mark.parametrize("module", ["runtime/handles/stream.py", "mlir/streams.py"])
def test_such_a_use_would_be_found(monkeypatch, module):
    monkeypatch.setitem(TREES, module, ast.parse("stream._impl._backlog, view._storage"))
    assert foreign_uses(module) == ["stream._impl._backlog"]


def test_a_stream_s_interface_grows_only_on_purpose():
    public = {name for name in dir(lw.current_stream()._impl) if not name.startswith("_")}
    assert public == set(STREAM.split())


def test_native_includes_point_one_way():
    level = {name: number for number, names in enumerate(LEVELS) for name in names.split()}
    edges = {
        (path.parent.name, folder)
        for path in ROOT.glob("native/*/*.[ch]*")
        for folder in re.findall(r'#include "([^/"]+)/', path.read_text())
        if folder != path.parent.name
    }
    assert ("stream", "queue") in edges
    assert [(user, used) for user, used in edges if level[user] <= level[used]] == []
