"""Each kind of memory that a stream can have."""

import pytest
from gpu.conftest import cuda, driver, nvrtc  # noqa: F401
from gpu.test_device_arrays import discrete


@pytest.fixture(params=["c", "opencl", "discrete", "cuda"])
def target(request):
    if request.param == "cuda":
        request.getfixturevalue("cuda")
    return discrete() if request.param == "discrete" else request.param
