"""A kernel is compiled from the text that Python ran, whatever has happened to its file."""

import ast
import importlib.machinery
import importlib.util
import os
import pickle
import pty
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw

MODULE = """
import lanewise as lw

def helper():
    return {value}

@lw.kernel
def put(x):
    x[0] = helper() + {value}
"""


def result(kernel, *arguments):
    x = np.zeros(1)
    kernel.over(1, device="cpu")(x, *arguments)
    return x[0]


def install(path, text):
    """As a package manager, `rsync -a` or `tar` does: the file is older than the process."""
    path.write_text(text)
    os.utime(path, (0, 0))


def imported(text, path):
    """The code, as an import compiles it. Lanewise keeps no text of that."""
    return importlib.machinery.SourceFileLoader("", str(path)).source_to_code(text, path)


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Imports a module with that text."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    names = []

    def load(name, text):
        install(tmp_path / f"{name}.py", text)
        importlib.invalidate_caches()
        names.append(name)
        return importlib.import_module(name)

    yield load
    for name in names:
        del sys.modules[name]


@pytest.mark.parametrize("write", [Path.write_text, install])
@pytest.mark.parametrize("is_launched", [False, True])
def test_an_edit_takes_effect_at_the_reload_and_not_before(load, tmp_path, write, is_launched):
    module = load("edited", MODULE.format(value=1))
    old = module.put
    assert not is_launched or result(old) == 2
    write(tmp_path / "edited.py", MODULE.format(value=2))
    assert result(old) == result(pickle.loads(pickle.dumps(lw.kernel(old)))) == 2
    assert result(importlib.reload(module).put) == 4
    assert result(old) == 3  # it calls the new helper, as a function would


HELPERS = """
import functools

def plain():
    return {value}

def doubled(function):
    @functools.wraps(function)
    def wrapper():
        return 2 * function()
    return wrapper

@doubled
def decorated():
    return {value} / 2

class Thing:
    @property
    def size(self):
        return {value}

thing = Thing()
pair = {pair}
"""
OLD = HELPERS.format(value=1, pair="lambda: 1, lambda: 2")
NEW = HELPERS.format(value=2, pair="lambda: 2, lambda: 1")


@pytest.mark.parametrize("use", ["plain()", "decorated()", "thing.size", "pair[0]()"])
def test_a_replaced_helper_keeps_its_code_until_the_reload(load, tmp_path, use):
    helpers = load("helpers", OLD)
    load("between", f"import helpers\ndef call(): return helpers.{use}")
    user = load(
        "user", "import between, lanewise\n@lanewise.kernel\ndef put(x): x[0] = between.call()"
    )
    install(tmp_path / "helpers.py", NEW)
    assert result(user.put) == 1
    importlib.reload(helpers)
    assert result(user.put) == 2


def test_so_does_a_replaced_helper_that_comes_as_an_argument(load, tmp_path):
    helpers = load("helpers", OLD)
    user = load("user", "import helpers, lanewise\n@lanewise.kernel\ndef put(x, f): x[0] = f()")
    install(tmp_path / "helpers.py", NEW)
    assert result(user.put, helpers.plain) == 1


@lw.kernel
def call(x, function):
    x[0] = function()


def test_a_replaced_file_that_was_never_read_serves_for_what_is_unchanged(load, tmp_path):
    helpers = load("helpers", OLD + "def kept():\n    return 7\n")
    install(tmp_path / "helpers.py", NEW + "\n\n\ndef kept():  # moved\n    return 7\n")
    assert [result(call, each) for each in (helpers.kept, *helpers.pair)] == [7, 1, 2]
    with pytest.raises(lw.CompileError, match=r"plain is not in .*helpers\.py.*reload"):
        result(call, helpers.plain)


def test_an_error_shows_the_line_that_was_compiled(load, tmp_path):
    module = load("edited", MODULE.format(value="absent"))
    install(tmp_path / "edited.py", MODULE.format(value=2))
    with pytest.raises(lw.CompileError, match="return absent"):
        result(module.put)


def test_a_reload_that_takes_outdated_bytecode_gives_that_code(load, tmp_path, monkeypatch):
    """Python's own cache goes by a file's time and size."""
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    module = load("edited", MODULE.format(value=1))
    install(tmp_path / "edited.py", MODULE.format(value=2))
    assert result(importlib.reload(module).put) == 2 * module.helper() == 2


def test_an_assertion_that_pytest_has_rewritten_is_checked_too(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import pathlib, numpy as np, lanewise as lw\n"
        "def test_it():\n"
        "    def helper(x):\n"
        "        assert x.size == 1, 'size'\n"
        "        return 111\n"
        "    path = pathlib.Path(__file__)\n"
        "    path.write_text(path.read_text().replace('111', '222').replace('== 1,', '== 2,'))\n"
        "    put.over(1, device='cpu')(x := np.zeros(1), helper)\n"
        "    assert x[0] == helper(x)\n"
        "@lw.kernel\n"
        "def put(x, helper):\n"
        "    x[0] = helper(x)\n"
    )
    command = sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "test_it.py"
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("option", ["-O", "-OO"])
def test_optimised_code_is_found_in_its_text(tmp_path, option):
    (tmp_path / "program.py").write_text(
        "import pickle, numpy as np, lanewise as lw\n"
        "def make():\n"
        "    @lw.kernel\n"
        "    def show(n):\n"
        "        'Its docstring.'\n"
        "        assert n > 0\n"
        "        print(n, 1e999 * 0)\n"
        "    return show\n"
        "for each in make(), pickle.loads(pickle.dumps(make())):\n"
        "    each.over(1, device='cpu')(3)\n"
    )
    command = sys.executable, option, tmp_path / "program.py"
    assert subprocess.check_output(command, text=True) == "3 nan\n" * 2


def test_code_that_an_import_hook_has_instrumented_is_found_in_its_text(tmp_path):
    class Checking(importlib.machinery.SourceFileLoader):
        def source_to_code(self, data, path):
            tree = ast.parse(data)
            tree.body[0].body.insert(0, ast.parse("isinstance(0, int)").body[0])
            return compile(tree, path, "exec")

    install(path := tmp_path / "hooked.py", "def helper():\n    return 7\n")
    spec = importlib.util.spec_from_loader("hooked", Checking("hooked", str(path)))
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    assert result(call, module.helper) == 7


def test_a_file_may_be_deleted_before_the_first_launch(load, tmp_path):
    module = load("edited", MODULE.format(value=1))
    (tmp_path / "edited.py").unlink()
    assert result(module.put) == 2


def test_a_helper_whose_text_was_never_seen_is_an_error(tmp_path, monkeypatch):
    path = tmp_path / "unseen.py"
    path.write_text("def helper():\n    return 1\n")
    names = {}
    exec(imported(path.read_text(), path), names)
    path.write_text("def helper():\n    return 2\n")
    helper = names["helper"]

    @lw.kernel
    def put(x):
        x[0] = helper()

    with pytest.raises(lw.CompileError, match="file has changed"):
        result(put)


def test_lambdas_on_one_line_are_told_apart():
    first, second, maker = lambda v: v + 1, lambda v: v * 10, lambda n: lambda v: v - n
    third = maker(100)

    @lw.kernel
    def put(x):
        x[0] = third(second(first(2)))

    assert result(put) == -70


def test_lambdas_with_no_columns_are_told_apart(tmp_path):
    """Python 3.12.3 keeps none for a constant, and any Python drops them all on request."""
    (tmp_path / "program.py").write_text(
        "import numpy as np, lanewise as lw\n"
        "one, real, many, nest = lambda: 1, lambda: 1.0, lambda *a: 1, lambda f=lambda: 20: f()\n"
        "@lw.kernel\n"
        "def show():\n"
        "    print(one(), real(), many(2, 3), nest())\n"
        "show.over(1, device='cpu')()\n"
    )
    command = sys.executable, "-X", "no_debug_ranges", tmp_path / "program.py"
    assert subprocess.check_output(command, text=True) == "1 1.0 1 20\n"


def test_a_cloudpickled_function_is_checked_against_a_file_of_any_age(tmp_path):
    """As cloudpickle up to 3.1.2 sends it: with its file's name, and globals of no module."""
    text = "def put(x):\n    x[0] = 1\n"

    def sent(name, text_here):
        path = tmp_path / name
        path.write_text(text_here)
        os.utime(path, (0, 0))
        exec(imported(text, path), names := {"__file__": str(path)})
        return lw.kernel(names["put"])

    with pytest.raises(lw.CompileError, match="put has no source, as cloudpickle"):
        result(sent("edited.py", text.replace("1", "2")))
    assert result(sent("same.py", text)) == 1


TYPED = """\
import dataclasses, pickle
exec("def early():\\n    return 3")
import numpy as np, lanewise as lw
@dataclasses.dataclass
class Pair:
    low: int
    def __add__(self, other):
        return self.low + other

def helper():
    return 1

@lw.kernel
def put(x):
    # a comment
    x[0] = Pair(10) + helper()

earlier = put
@lw.kernel
def put(x):
    x[0] = 100 + helper()

helper = lambda: 2
x = np.zeros(3, int)
for k, each in enumerate([earlier, put, pickle.loads(pickle.dumps(put))]):
    each.over(1, device="cpu")(x[k:])

print("gave", x)
helper = early
try:
    put.over(1, device="cpu")(x)
except lw.CompileError as error:
    print(error)

"""


def check_typed(output):
    assert "gave [ 12 102 102]" in output, output
    assert "early has no source" in output


def test_a_kernel_may_be_given_with_the_command():
    check_typed(subprocess.check_output([sys.executable, "-c", TYPED, "argument"], text=True))


def test_a_kernel_may_be_typed_at_the_prompt(tmp_path):
    pytest.importorskip("readline")
    keyboard, terminal = pty.openpty()
    settings = {"HOME": str(tmp_path), "TERM": "dumb", "PYTHON_BASIC_REPL": "1"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    output = b""
    with subprocess.Popen([sys.executable, "-q"], env=os.environ | settings, **streams) as python:
        try:
            os.close(terminal)
            for line in TYPED.splitlines():
                output += until_prompt(keyboard)
                os.write(keyboard, f"{line}\n".encode())
            output += until_prompt(keyboard)
        finally:
            python.kill()
            os.close(keyboard)
    check_typed(output.decode())


def until_prompt(keyboard):
    shown = b""
    while not shown.endswith((b">>> ", b"... ")):
        shown += os.read(keyboard, 4096)
    return shown
