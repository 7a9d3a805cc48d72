from pathlib import Path

import pytest
from cuda.pathfinder import find_nvidia_header_directory


@pytest.fixture(scope="session")
def cuda_include():
    """The folder of cuda.h, from NVIDIA's wheel or from a toolkit."""
    folder = find_nvidia_header_directory("cudart")
    assert folder and Path(folder, "cuda.h").exists(), "install nvidia-cuda-runtime for cuda.h"
    return folder


@pytest.fixture(autouse=True)
def no_amd_gpu(monkeypatch):
    """These tests' programs must find the stand-in's GPU, and no real one."""
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "-1")
