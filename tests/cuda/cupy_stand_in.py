"""The part of CuPy 14.2 that `cuda/gpu.py` and `libraries.py` call, with the same signatures, over the emulator."""

import contextlib
import ctypes
from types import SimpleNamespace

import numpy as np
import scipy.fft
import scipy.linalg
import scipy.special

from minitorch_backends.backend import special
from minitorch_backends.cuda.emulator.runtime import EmulatedRuntime
from minitorch_backends.cuda.numerics import NOT_IN_CUPY
from minitorch_backends.cuda.runtime import TRANSFORMS, Span

CUBLAS, CUSOLVER = 101, 102


class CUDARuntimeError(RuntimeError):
    pass


class ForeignArray:
    """Another library's array on GPU 0."""

    def __init__(self, host):
        self.host = host

    def __dlpack__(self, **options):
        return self.host.__dlpack__(**options)

    def __dlpack_device__(self):
        return 2, 0


class NullStream(contextlib.nullcontext):
    ptr = 0


# cuSOLVER's signs and order need not be LAPACK's, so these have others.


def flipped_svd(a, full_matrices=True, compute_uv=True):
    result = np.linalg.svd(a, full_matrices, compute_uv)
    return (-result.U, result.S, -result.Vh) if compute_uv else result


def reversed_eig(a):
    values, vectors = (x[..., ::-1].astype(np.result_type(a.dtype, np.complex64)) for x in np.linalg.eig(a))
    return values, -vectors


def solve_triangular(a, b, trans=0, lower=False, unit_diagonal=False):
    trsm = scipy.linalg.get_blas_funcs("trsm", dtype=a.dtype)
    solve = lambda matrix, rhs: trsm(1, matrix, rhs, lower=lower, trans_a=trans, diag=unit_diagonal)
    return solve(a, b) if a.ndim == 2 else np.stack(list(map(solve, a, b)))


def at(address, dtype, *shape):
    """The column-major array at an address."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, (ctypes.c_uint8 * size).from_address(address), order="F")


def routines_for(dtype):
    """Those of cuSOLVER and of cuBLAS, on addresses."""

    def potrf(handle, uplo, n, A, lda, work, lwork, devInfo):
        assert (handle, lda) == (CUSOLVER, n)
        a = at(A, dtype, n, n)
        a[...], at(devInfo, np.int32)[...] = scipy.linalg.get_lapack_funcs("potrf", [a])(
            a, lower=uplo == 0, clean=False
        )

    def potrfBatched(handle, uplo, n, Aarray, lda, infoArray, batchSize):
        for i, address in enumerate(at(Aarray, np.uintp, batchSize).tolist()):
            potrf(handle, uplo, n, address, lda, 0, 0, infoArray + 4 * i)

    def getrf(handle, m, n, A, lda, work, devIpiv, devInfo):
        assert (handle, lda) == (CUSOLVER, m)
        a = at(A, dtype, m, n)
        a[...], pivots, at(devInfo, np.int32)[...] = scipy.linalg.get_lapack_funcs("getrf", [a])(a)
        at(devIpiv, np.int32, min(m, n))[...] = pivots + 1

    def getrfBatched(handle, n, Aarray, lda, PivotArray, infoArray, batchSize):
        assert handle == CUBLAS
        for i, address in enumerate(at(Aarray, np.uintp, batchSize).tolist()):
            getrf(CUSOLVER, n, n, address, lda, 0, PivotArray + 4 * n * i, infoArray + 4 * i)

    sizes = {"potrf_bufferSize": lambda handle, uplo, n, A, lda: 8, "getrf_bufferSize": lambda handle, m, n, A, lda: 8}
    return {"potrf": potrf, "potrfBatched": potrfBatched, "getrf": getrf, **sizes}, {"getrfBatched": getrfBatched}


def low_level_libraries():
    cusolver, cublas = {}, {"CUBLAS_FILL_MODE_LOWER": 0, "CUBLAS_FILL_MODE_UPPER": 1}
    for prefix, dtype in zip("sdcz", "fdFD", strict=True):
        for names, routines in zip((cusolver, cublas), routines_for(dtype), strict=True):
            names.update({prefix + name: routine for name, routine in routines.items()})
    return SimpleNamespace(cusolver=SimpleNamespace(**cusolver), cublas=SimpleNamespace(**cublas))


def stand_in(ptx_of, driver=13000, devices=2, capability=(9, 0), room=1 << 20):
    """A module to put in `sys.modules`. `ptx_of` maps each cubin to the PTX that it was made from."""
    emulator, current, pool_calls, allocators = EmulatedRuntime(room), [], [], []
    to_device, to_host = 1, 2

    def on_a_device():
        assert current, "CuPy would use whichever device is current"

    def getDeviceCount():
        if not devices:
            raise CUDARuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
        return devices

    def getDeviceProperties(device):
        major, minor = capability
        return {
            "name": b"Stand-in",
            "totalGlobalMem": 1 << 30,
            "major": major,
            "minor": minor,
            "multiProcessorCount": 4,
        }

    def host_bytes(address, size):
        return np.frombuffer((ctypes.c_uint8 * size).from_address(address), np.uint8)

    def memcpy(dst, src, size, kind):
        on_a_device()
        assert kind == to_host
        emulator.download(host_bytes(dst, size), src)

    def memcpyAsync(dst, src, size, kind, stream):
        on_a_device()
        assert (kind, stream) == (to_device, 0)
        emulator.upload(dst, host_bytes(src, size))

    class Device:
        cublas_handle, cusolver_handle = CUBLAS, CUSOLVER

        def __init__(self, device=None):
            self.id = current[-1] if device is None else device

        def __enter__(self):
            current.append(self.id)

        def __exit__(self, *exception):
            current.pop()

        def synchronize(self):
            emulator.synchronize()

    class MemoryPool:
        def malloc(self, size):
            on_a_device()
            owner, address = emulator.allocate(size)
            return SimpleNamespace(mem=owner, ptr=address)

        def total_bytes(self):
            on_a_device()
            return emulator.reserved_bytes()

        def free_all_blocks(self):
            on_a_device()
            pool_calls.append(current[-1])

    class Module:
        def load(self, cubin):
            on_a_device()
            assert type(cubin) is bytes
            self.program = emulator.load(ptx_of[cubin])

        def get_function(self, name):
            assert name == self.program.name

            def function(grid, block, args, shared_mem=0, stream=None):
                on_a_device()
                assert type(grid) is type(block) is tuple and stream.ptr == 0
                assert all(-(1 << 63) <= argument < 1 << 63 for argument in args), "CuPy packs ints as int64"
                emulator.launch(self.program, grid, block, args)

            return function

    class Array(np.ndarray):
        """Asking for its address makes its memory the device's."""

        @property
        def data(self):
            span = emulator.import_dlpack(self.view(np.ndarray))
            self.__dict__.setdefault("lent", []).append(span.owner)
            return SimpleNamespace(ptr=span.address)

        def __dlpack__(self, **options):
            return emulator.export_dlpack(self.span, options)

    def on_arrays(function):
        """A function of NumPy's or SciPy's, as one that takes and returns the device's arrays."""

        def call(*args, **options):
            on_a_device()
            assert allocators, "CuPy would allocate outside the backend's pool"
            assert all(type(x) is Array for x in args if isinstance(x, np.ndarray)), "CuPy takes no host arrays"
            with np.errstate(all="ignore"):
                result = function(*(np.asarray(x) if type(x) is Array else x for x in args), **options)
            wrap = lambda x: np.asarray(x).view(Array)
            return tuple(map(wrap, result)) if isinstance(result, tuple) else wrap(result)

        return call

    def library(source, names, **others):
        functions = {**{name: getattr(source, name) for name in names}, **others}
        return SimpleNamespace(**{name: on_arrays(function) for name, function in functions.items()})

    @contextlib.contextmanager
    def using_allocator(allocator):
        allocators.append(allocator)
        yield
        allocators.pop()

    def ndarray(shape, dtype, memptr, strides):
        span = Span(memptr.owner, memptr.ptr, shape, tuple(stride // dtype.itemsize for stride in strides), dtype)
        array = emulator._view("ndarray", *span[1:]).view(Array)
        array.span = span
        return array

    def from_dlpack(array):
        host = emulator.import_dlpack(array).owner
        return SimpleNamespace(
            host=host, data=SimpleNamespace(ptr=host.ctypes.data), shape=host.shape, strides=host.strides,
            dtype=host.dtype, itemsize=host.itemsize,
        )  # fmt: skip

    runtime = SimpleNamespace(
        CUDARuntimeError=CUDARuntimeError, driverGetVersion=lambda: driver, getDeviceCount=getDeviceCount,
        getDeviceProperties=getDeviceProperties, memcpy=memcpy, memcpyAsync=memcpyAsync, memcpyHostToDevice=to_device,
        memcpyDeviceToHost=to_host,
    )  # fmt: skip
    cuda = SimpleNamespace(
        runtime=runtime, Device=Device, Stream=SimpleNamespace(null=NullStream()), MemoryPool=MemoryPool, Module=Module,
        using_allocator=using_allocator,
        UnownedMemory=lambda ptr, size, owner, device_id: SimpleNamespace(ptr=ptr, owner=owner),
        MemoryPointer=lambda mem, offset: SimpleNamespace(ptr=mem.ptr + offset, owner=mem.owner),
    )  # fmt: skip
    linalg = library(
        np.linalg, ["qr"], svd=flipped_svd, eigh=np.linalg.eigh, eigvalsh=np.linalg.eigvalsh, eig=reversed_eig,
        eigvals=lambda a: reversed_eig(a)[0],
    )  # fmt: skip
    functions = [name for key, name in {**special.UNARY, **special.BINARY}.items() if key not in NOT_IN_CUPY]
    companions = {
        "cupyx": SimpleNamespace(errstate=lambda *, linalg: contextlib.nullcontext()),
        "cupyx.scipy": SimpleNamespace(
            linalg=library(None, [], solve_triangular=solve_triangular), special=library(scipy.special, functions)
        ),
        "cupy_backends.cuda.libs": low_level_libraries(),
    }
    return SimpleNamespace(
        cuda=cuda, ndarray=ndarray, from_dlpack=from_dlpack, linalg=linalg, fft=library(scipy.fft, TRANSFORMS),
        **vars(library(np, ["arange", "empty", "isfinite", "isnan", "tril", "triu", "where", "zeros"])),
        _devices_emptied=pool_calls, _companions=companions,
    )  # fmt: skip
