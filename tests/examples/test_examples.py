"""Each example checks its own result against NumPy. Here they run small, on every device."""

import importlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

SIZES = {
    "heat": {"rows": 37, "columns": 53, "tolerance": 0.05},
    "histogram": {"size": 50_001},
    "matmul": {"rows": 50, "depth": 37, "columns": 21},
    "monte_carlo": {"paths": 20_000, "steps": 12},
    "nbody": {"bodies": 301, "steps": 3},
    "particles": {"count": 2001},
    "progress": {"chunks": 5, "chunk": 300, "steps": 10},
    "saxpy": {"size": 1001},
    "sparse": {"pages": 503, "steps": 5},
}

IMAGES = {
    "finite_elements": {"columns": 31, "rows": 7},
    "lattice_boltzmann": {"steps": 300},
    "mandelbrot": {"steps": 300},
    "mpm": {"count": 1500, "cells": 16, "steps": 40},
    "path_tracer": {"samples": 2},
}


def test_every_example_is_listed():
    scripts = (Path(__file__).parents[2] / "examples").glob("*.py")
    assert {script.stem for script in scripts} == {*SIZES, *IMAGES, "serving"}


@pytest.mark.parametrize("name", SIZES)
def test_example_agrees_with_numpy(device, name, capsys):
    importlib.import_module(f"examples.{name}").main(**SIZES[name])
    assert ("2000." if name == "saxpy" else device.name) in capsys.readouterr().out


@pytest.mark.parametrize("name", IMAGES)
def test_example_writes_an_image(device, name, tmp_path, capsys):
    path = tmp_path / "image.png"
    importlib.import_module(f"examples.{name}").main(90, 50, path=path, **IMAGES[name])

    assert device.name in capsys.readouterr().out
    with Image.open(path) as image:
        assert image.size == (90, 50)
        assert len(np.unique(np.reshape(image, (-1, 3)), axis=0)) > 100


def test_the_scheduler_s_example_plots_each_way_of_serving(device, tmp_path, capsys):
    importlib.import_module("examples.serving").main(seconds=0.01, path=tmp_path / "plot.png")

    assert capsys.readouterr().out.count("p99") == 4
    with Image.open(tmp_path / "plot.png") as image:
        assert len(np.unique(np.reshape(image, (-1, 4)), axis=0)) > 100
