"""The names of `torch.cuda` are defined apart from the device's code, and reached through it."""

import pickle
import subprocess
import sys

import pytest

import minitorch_backends as mt
from minitorch_backends.accelerator import cuda as names


def test_every_name_is_forwarded():
    assert mt.cuda.__all__ == names.__all__ and "is_available" in dir(mt.cuda)
    assert all(getattr(mt.cuda, name) is getattr(names, name) for name in names.__all__ if name != "CudaBackend")
    assert pickle.loads(b"cminitorch_backends.cuda\nDeviceProperties\n.") is names.DeviceProperties
    with pytest.raises(AttributeError, match=r"has no 'unheard_of'"):
        mt.cuda.unheard_of  # noqa: B018


def test_the_devices_code_loads_without_the_names():
    script = "import sys, minitorch_backends.cuda.backend; assert 'minitorch_backends.accelerator' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
