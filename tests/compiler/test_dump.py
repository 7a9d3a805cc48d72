import re

import numpy as np
import pytest

import lanewise as lw
from lanewise.compiler import targets


def doubled(x, out):
    i, j = lw.index()
    out[i, j] = x[i][j] * 2


def compile_doubled(target, name=None):
    x = np.zeros((4, 4), np.float16)
    return lw.kernel(doubled, name=name).over((4, 4)).compile(x, x.copy(), target=target)


@pytest.mark.parametrize("target", ["cpu", "sm_90", "spirv"])
def test_each_stage_has_a_file_in_order(target, tmp_path, monkeypatch):
    monkeypatch.setenv("LANEWISE_DUMP", str(tmp_path / "new" / "folder"))
    compile_doubled(target)
    stages = [f"{stage.name}.ir" for stage in targets.find(target).stages]
    folders = list((tmp_path / "new" / "folder").iterdir())
    assert folders
    for folder in folders:
        assert folder.name.startswith(f"lw_doubled.{target}.")
        names = [file.name[3:] for file in sorted(folder.iterdir())]
        assert names == ["input.ir", *stages, "emitted.ll"]


def test_arrays_and_halves_last_until_their_stages(tmp_path, monkeypatch):
    monkeypatch.setenv("LANEWISE_DUMP", str(tmp_path))
    compile_doubled("cpu")
    given, arrays, halves = (f.read_text() for f in sorted(next(tmp_path.iterdir()).iterdir())[:3])
    assert re.search(r"array_store {.*} %\d+ %\d+ %\d+ %\d+\n", given)
    assert "f16 = array_load" in given and "f16 = mul" in given
    assert "array" not in arrays and "f16 = load" in arrays
    assert "f16" not in halves and "to_half" in halves


def test_a_kernel_s_name_picks_no_other_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("LANEWISE_DUMP", str(tmp_path / "dump"))
    compile_doubled("cpu", name="../" * 3 + "é" * 300)
    assert [path.name for path in tmp_path.iterdir()] == ["dump"]
    assert all(path.name.startswith("lw___") for path in (tmp_path / "dump").iterdir())


def test_a_folder_that_can_t_be_made_is_named(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("LANEWISE_DUMP", str(tmp_path / "file"))
    with pytest.raises(OSError, match=r"LANEWISE_DUMP can't be written to.*file"):
        compile_doubled("cpu")
