"""Up to 4 x 4, small arrays and their linear algebra use no local memory on a GPU."""

import shutil
import subprocess

import numpy as np
import pytest
from cuda.pathfinder import find_nvidia_binary_utility

import lanewise as lw


def direct(a):
    x = np.linalg.solve(a, np.linalg.inv(a)) * np.linalg.det(a)
    return np.linalg.qr(np.linalg.cholesky(x)).Q


def iterative(a):
    u, s, vh = np.linalg.svd(a)
    return np.linalg.eigh(u * s @ vh).eigenvectors


def others(a):
    rows = [np.sort(a[0]), np.interp(a[1], a[2], a[3]), lw.random.normal(1, int(a[0, 0]), size=4)]
    last = np.concatenate([np.cross(a[0, :3], a[1, :3]), [np.trace(a) + np.argsort(a[3])[0]]])
    return np.einsum("ij,jk", np.stack([*rows, last]), a) + np.diag(a[0])


def joins(a):
    b, k = np.eye(4), 0
    while (b @ a).max() < 9 and k < a[0, 0]:
        a, b, k = b @ a, a if k % 3 else -a.T, k + 1
    return a + b


def varying_indices(a):
    for k in range(int(a[0, 0])):
        row = abs(a[k:, k]).argmax()
        a[[k, row]] = a[[row, k]]
        a[row, k:] /= a.cumsum(0)[k, row]
    return a - a.std(axis=0)


@pytest.mark.parametrize("function", [direct, iterative, others, joins, varying_indices])
def test_no_local_memory(function, tmp_path):
    @lw.kernel(floats=np.float32)
    def apply(matrices):
        matrices[lw.index()] = function(matrices[lw.index()].copy())

    compiled = apply.over(9).compile(np.zeros((9, 4, 4), np.float32), target="sm_90")
    (tmp_path / "kernel.ptx").write_bytes(compiled.binary)
    ptxas = find_nvidia_binary_utility("ptxas") or shutil.which("ptxas")
    command = [ptxas, "-v", "-arch=sm_90", "kernel.ptx"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert ".local" not in compiled.assembly
    assert " 0 bytes stack frame, 0 bytes spill stores" in report.stderr


@pytest.mark.parametrize("target", ["sm_90", "x86-64-v3"])
def test_a_large_product_has_loops(target):
    @lw.kernel
    def square(matrices):
        matrices[lw.index()] = matrices[lw.index()] @ matrices[lw.index()]

    compiled = square.over(9).compile(np.zeros((9, 24, 24), np.float32), target=target)
    assert 0 < compiled.llvm.count("@llvm.fma") < 24 * 24
