"""Tensors on the emulated GPU, as a script sees them."""

import copy
import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import minitorch_backends as mt
from minitorch_backends.backend import BackendUnavailableError
from minitorch_backends.config.disk_cache import cached
from minitorch_backends.cuda import compiler
from minitorch_backends.cuda.emulator import machine
from tests.cuda.devices import private_backend

pytestmark = pytest.mark.usefixtures("emulated")

WITHOUT_A_GPU = """
import sys
import minitorch_backends as mt
from minitorch_backends import accelerator, cuda

cuda.manual_seed_all(1), cuda.empty_cache(), mt.set_float32_matmul_precision("high")
assert not {"cupy", "cuda.bindings", "numba", "numba_cuda"} & sys.modules.keys()
assert not cuda.is_available() and not accelerator.is_available() and cuda.device_count() == 0
try:
    mt.ones(2).cuda()
except RuntimeError as error:
    print(error)
print(mt.ones(2).sum().item())
"""


def test_without_a_gpu_the_real_cupy_gives_a_clear_error():
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "MINITORCH_BACKEND": "numpy"}
    done = subprocess.run([sys.executable, "-c", WITHOUT_A_GPU], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    message, result = done.stdout.splitlines()
    assert message.startswith("cuda: ") and "'cuda-emulated'" in message and result == "2.0"


def test_the_selected_emulator_is_what_cuda_means(emulated):
    assert mt.cuda.is_available() and mt.cuda.is_bf16_supported() and mt.cuda.device_count() == 1
    assert mt.cuda.get_device_name() == mt.cuda.get_device_properties(0).name == "PTX emulator"
    assert mt.accelerator.current_accelerator() == mt.device("cuda") and mt.accelerator.current_device_index() == 0
    assert mt.ones(1, device="cpu").cuda()._backend is emulated
    assert mt.cuda.CudaBackend(emulated=True).device is emulated.device
    with pytest.raises(ValueError, match="synchronize: expected a cuda device"):
        mt.cuda.synchronize("cpu")
    with pytest.raises(AttributeError, match="no_such_name"):
        mt.cuda.no_such_name()


def test_one_seed_gives_the_host_s_numbers():
    mt.cuda.manual_seed(3)
    on_device = mt.rand(50), mt.randperm(50)
    mt.manual_seed(3)
    with mt.use_backend("numpy"):
        assert [x.tolist() for x in on_device] == [mt.rand(50).tolist(), mt.randperm(50).tolist()]


def test_gradients_cross_devices_to_second_order():
    x = mt.tensor([1.0, 2.0], device="numpy", requires_grad=True)
    weight = mt.tensor([3.0, 4.0], requires_grad=True)
    loss = ((x.cuda() ** 3 * weight).to("cuda-emulated:1", mt.float64) * 2).to("numpy").sum()
    (slope,) = mt.autograd.grad(loss, x, create_graph=True)
    slope.sum().backward()
    assert slope.tolist() == [18, 96] and x.grad.tolist() == [36, 96] and weight.grad.tolist() == [6, 24]
    assert slope.is_cpu and x.grad.is_cpu and weight.grad.is_cuda and x.grad.dtype == mt.float32


def test_transfers_copy_and_take_any_layout():
    host = mt.arange(6, device="numpy").view(2, 3)
    x = host.T.cuda()
    back = x[::2].cpu()
    host.zero_(), back.zero_(), x.numpy().fill(0)
    assert x.tolist() == [[0, 3], [1, 4], [2, 5]] and x.cuda() is x and copy.deepcopy(x).is_cuda
    x[:, 0] = mt.tensor([7, 8, 9], device="numpy")
    assert x.tolist() == [[7, 3], [8, 4], [9, 5]]


@pytest.mark.parametrize("op", [mt.add, mt.matmul, lambda *pair: mt.cat(pair)], ids=["add", "matmul", "cat"])
def test_mixed_devices_are_refused(op):
    x, host = mt.ones(2, 2), mt.ones(2, 2, device="numpy")
    with pytest.raises(RuntimeError, match="same device, but found cuda-emulated and numpy"):
        op(x, host)
    assert (x * host[0, 0]).is_cuda


def assign(x, index):
    x[index] = 9


BAD_INDEXING = {
    "read": lambda x, index: x[index],
    "write": assign,
    "write with two indices": lambda x, index: assign(x[None], (index * 0, index)),
    "write with the bad index first": lambda x, index: assign(x[:, None], (index, index * 0)),
    "gather": lambda x, index: x.gather(0, index),
    "scatter_": lambda x, index: x.scatter_(0, index, 9.0),
    "index_add_": lambda x, index: x.index_add_(0, index, mt.ones(2)),
    "index_fill_": lambda x, index: x.index_fill_(0, index, 9.0),
    "index_copy_": lambda x, index: x.index_copy_(0, index, mt.ones(2)),
    "index_put_": lambda x, index: x.index_put_((index,), mt.ones(2), accumulate=True),
    "write through a view": lambda x, index: assign(x.view(3, 1).T, (slice(None), index[:, None].expand(2, 2))),
    "embedding": lambda x, index: mt.nn.functional.embedding(index, x[:, None]),
    "cross_entropy": lambda x, index: mt.nn.functional.cross_entropy(x.expand(2, 3), index),
}


@pytest.mark.parametrize("bad", [3, -4, 1 << 40])
@pytest.mark.parametrize("name", BAD_INDEXING)
def test_an_index_out_of_range_is_reported_once_and_changes_nothing(name, bad):
    x = mt.tensor([1.0, 2.0, 3.0])
    with pytest.raises(IndexError, match=f"{bad} is out of bounds"):
        BAD_INDEXING[name](x, mt.tensor([1, bad]))
        mt.cuda.synchronize()
    assert x.tolist() == [1, 2, 3]
    assign(x, mt.tensor([2]))
    assert x.tolist() == [1, 2, 9]


def test_a_good_write_is_kept_while_an_error_waits():
    x = mt.zeros(3)
    mt.nn.functional.cross_entropy(mt.ones(1, 3), mt.tensor([5]))
    assign(x, mt.tensor([1]))
    with pytest.raises(IndexError, match="cross_entropy"):
        mt.cuda.synchronize()
    assert x.tolist() == [0, 9, 0]


def test_no_value_can_be_read_past_a_bad_index():
    picked = mt.ones(3)[mt.tensor([5])]
    with pytest.raises(IndexError, match="index 5 is out of bounds for a dimension of size 3"):
        picked.item()


def test_memory_is_counted_and_its_exhaustion_survived():
    backend = private_backend()
    backend.device.runtime.total_memory = 10_000
    with mt.use_backend(backend):
        x = mt.ones(1000)
        view = (x + 1)[:1]
        assert mt.cuda.memory_allocated() == 8000 <= mt.cuda.memory_reserved()
        for too_large in (lambda: x * 2), (lambda: mt.empty(1 << 40)):
            with pytest.raises(mt.cuda.OutOfMemoryError, match="out of memory"):
                too_large()
        del view
        assert (mt.cuda.memory_allocated(), mt.cuda.max_memory_allocated()) == (4000, 8000)
        mt.cuda.reset_peak_memory_stats()
        assert mt.cuda.max_memory_allocated() == 4000 and (x * 2).tolist() == [2] * 1000


def test_a_write_to_part_of_a_tensor_allocates_no_copy():
    with mt.use_backend(private_backend()):
        buffer = mt.zeros(100, 10)
        buffer[3] = 1
        buffer[4] = buffer[3]
        assert mt.cuda.max_memory_allocated() < 4400 and buffer.sum().item() == 20


WRITES = {
    "add_": lambda x: x.add_(1),
    "slice": lambda x: x.T[1:].fill_(9),
    "indices": lambda x: assign(x, mt.tensor([1], device=x.device)),
    "mask": lambda x: assign(x, x > 2),
    "index_add_": lambda x: x.index_add_(0, mt.tensor([1, 1], device=x.device), mt.ones_like(x)),
    "copy_ from itself": lambda x: x[:, 1:].copy_(x[:, :-1]),
}


@pytest.mark.parametrize("dtype", [mt.float32, mt.float16, mt.int8], ids=str)
@pytest.mark.parametrize("name", WRITES)
def test_exported_memory_sees_writes_both_ways(name, dtype):
    x, expected = (mt.arange(6, dtype=dtype, device=device).view(2, 3) for device in ("cuda", "numpy"))
    whole, column = np.from_dlpack(x), np.from_dlpack(x[:, 1])
    WRITES[name](x), WRITES[name](expected)
    assert whole.tolist() == expected.tolist() and column.tolist() == expected[:, 1].tolist()
    column[0] = 42
    assert x[0, 1].item() == 42


def test_an_optimizer_step_stays_on_exported_memory():
    weight = mt.nn.Parameter(mt.ones(3))
    outside = np.from_dlpack(weight.detach())
    weight.sum().backward()
    mt.optim.SGD([weight], lr=0.25, momentum=0.9).step()
    assert outside.tolist() == [0.75] * 3


def test_exported_memory_outlives_its_tensor_and_no_longer():
    with mt.use_backend(private_backend()):
        outside = np.from_dlpack(mt.arange(4.0)[1:])
        gc.collect()
        assert outside.tolist() == [1, 2, 3] and mt.cuda.memory_allocated() == 16
        del outside
        assert mt.cuda.memory_allocated() == 0


def test_emulated_memory_does_not_pass_for_a_gpu_s():
    assert not hasattr(mt.ones(1), "__cuda_array_interface__") and mt.ones(1).__dlpack_device__() == (1, 0)


def test_threads_share_a_device():
    def work(number):
        x = mt.full((20, 20), float(number), device="cuda-emulated")
        return [(x @ x + step).sum().item() for step in range(20)]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [[400 * (20 * n * n + step) for step in range(20)] for n in range(4)]


def test_a_missing_c_compiler_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("CC", "no-such-compiler")
    monkeypatch.setenv("MINITORCH_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(machine, "library", machine.library.__wrapped__)
    with pytest.raises(BackendUnavailableError, match="needs a C compiler, and 'no-such-compiler' was not found"):
        private_backend()


def test_a_kernel_is_compiled_once_and_then_read_from_disk(monkeypatch, tmp_path):
    monkeypatch.setenv("MINITORCH_CACHE_DIR", str(tmp_path))
    assert mt.ones(2, device=private_backend()).tolist() == [1, 1]
    monkeypatch.setattr(compiler, "compile_to_ptx", lambda *_: pytest.fail("compiled again"))
    assert mt.ones(3, device=private_backend()).tolist() == [1, 1, 1]


def test_a_damaged_or_unwritable_cache_only_costs_time(monkeypatch, tmp_path):
    monkeypatch.setenv("MINITORCH_CACHE_DIR", str(tmp_path))
    assert (
        cached("cuda", "key", ".ptx", lambda: b"first") == cached("cuda", "key", ".ptx", lambda: b"second") == b"first"
    )
    (path,) = (tmp_path / "cuda").iterdir()
    path.write_bytes(path.read_bytes()[1:])
    assert cached("cuda", "key", ".ptx", lambda: b"third") == b"third"
    monkeypatch.setenv("MINITORCH_CACHE_DIR", str(path))
    assert cached("cuda", "key", ".ptx", lambda: b"fourth") == b"fourth"
