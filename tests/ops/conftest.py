import pytest
import torch

from mmdet_rs.ops import mmcv_backend


@pytest.fixture
def compiled_mmcv():
    """mmcv's own operators; the test is skipped on a stack without them."""
    if not mmcv_backend.available("cpu"):
        pytest.skip("needs compiled mmcv")
    return pytest.importorskip("mmcv.ops")


@pytest.fixture(params=["cpu", "torch", "mmcv"])
def backend(request):
    """Each backend that runs on a CPU as it is."""
    if request.param == "mmcv":
        request.getfixturevalue("compiled_mmcv")
    return request.param


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
