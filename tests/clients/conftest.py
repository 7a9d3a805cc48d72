import pytest


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def where(torch, device):
    """PyTorch's name for the current device, or else for the host, whose tensors pass anywhere."""
    is_shared = device.backend in ("cuda", "hip") and torch.cuda.is_available()
    return f"cuda:{device.index}" if is_shared else "cpu"
