import itertools

import numpy as np
import pytest
import scipy.fft
import scipy.signal

import minitorch_backends as mt
from minitorch_backends.autograd import gradcheck, gradgradcheck

FAMILIES = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
CALLS = [
    ("", {}), ("", {"n": 13, "dim": 0}), ("", {"n": 4, "dim": 1}), ("2", {}), ("2", {"s": (3, 8), "dim": (2, 0)}),
    ("n", {}), ("n", {"s": (7, 3)}), ("n", {"dim": (1,)}),
]  # fmt: skip
AS_SCIPY = {"": {"dim": "axis"}, "2": {"dim": "axes"}, "n": {"dim": "axes"}}


def signal(*shape, complex=False):
    return mt.randn(shape, dtype=mt.complex128 if complex else mt.float64)


def on_pairs(function, takes_complex):
    """`function` from real numbers to real numbers."""

    def real(x):
        out = function(mt.view_as_complex(x.contiguous()) if takes_complex else x)
        return mt.view_as_real(out) if out.is_complex() else out

    return real


def assert_close(actual, expected, tolerance=1e-11):
    np.testing.assert_allclose(actual.detach().cpu().numpy(), np.asarray(expected), tolerance, tolerance, strict=True)


@pytest.mark.usefixtures("host_backend")
@pytest.mark.parametrize("family", FAMILIES)
def test_values(family):
    kinds = [False] if family in ("rfft", "ihfft") else [False, True]
    for (suffix, options), norm, complex in itertools.product(CALLS, (None, "forward", "ortho"), kinds):
        x = signal(4, 5, 6, complex=complex)
        theirs = {AS_SCIPY[suffix].get(name, name): value for name, value in options.items()}
        expected = getattr(scipy.fft, family + suffix)(x.numpy(), norm=norm, **theirs)
        assert_close(getattr(mt.fft, family + suffix)(x, norm=norm, **options), expected)


def test_a_long_prime_length_stays_in_single_precision():
    size = 100_003
    tone = mt.arange(size, dtype=mt.float64).mul(2 * np.pi * 77 / size).cos().float()
    expected = np.zeros(size // 2 + 1, np.complex64)
    expected[77] = 0.5
    assert_close(mt.fft.rfft(tone, norm="forward"), expected, 1e-6)
    assert_close(mt.fft.irfft(mt.fft.rfft(tone), size), tone, 1e-5)


def test_conjugate_views_integers_empty_batches_and_out():
    z = signal(3, 4, complex=True)
    for family in ("fft", "irfft", "hfft"):
        assert_close(getattr(mt.fft, family)(z.conj().T), getattr(np.fft, family)(z.numpy().conj().T))
    assert_close(mt.fft.fft(mt.tensor([1, 1])), np.array([2, 0], np.complex64))
    assert mt.fft.rfft(mt.zeros(0, 6)).shape == (0, 4)
    out = mt.empty(3, 4, dtype=mt.complex128)
    assert mt.fft.ifft2(z, out=out) is out
    assert_close(out, np.fft.ifft2(z.numpy()))


def test_a_result_can_be_written_and_shares_nothing():
    z = signal(3, 4, complex=True)
    before, spectrum, same = z.numpy().copy(), mt.fft.fft(z, dim=0), mt.fft.fftn(z, dim=())
    spectrum[1:] = 0
    same.zero_()
    assert_close(z, before)
    assert_close(spectrum.view(-1), np.pad(before.sum(0), (0, 8)))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("sizes", [(3, 4), (2, 5)])
def test_derivatives_and_batches(family, sizes):
    takes_complex = family not in ("rfft", "ihfft")
    function = on_pairs(lambda x: getattr(mt.fft, f"{family}2")(x, sizes, (1, 0), "ortho"), takes_complex)
    x, direction = signal(2, 4, 2, *[2] * takes_complex)
    assert gradcheck(function, x.clone().requires_grad_())
    assert gradgradcheck(lambda x: function(x).square(), x.clone().requires_grad_())
    assert_close(mt.func.jvp(function, (x,), (direction,))[1], function(direction))
    assert_close(mt.vmap(function, 1)(mt.stack([x, direction], 1)), mt.stack([function(x), function(direction)]))


def test_autocast_transforms_in_float32():
    with mt.autocast("cpu", dtype=mt.bfloat16):
        assert mt.fft.rfft(mt.ones(2, 4) @ mt.ones(4, 4)).tolist() == [[16, 0, 0]] * 2


@pytest.mark.parametrize("size", [1, 6, 7])
def test_frequencies_and_shifts(size):
    for name in ("fftfreq", "rfftfreq"):
        assert_close(getattr(mt.fft, name)(size, 0.3, dtype=mt.float64), getattr(np.fft, name)(size, 0.3))
    x = signal(size, 3, complex=True)
    for name, dim in itertools.product(("fftshift", "ifftshift"), (None, 0)):
        assert_close(getattr(mt.fft, name)(x, dim), getattr(np.fft, name)(x.numpy(), dim))


@pytest.mark.parametrize(
    ("pad_mode", "numpy_mode"),
    [("reflect", "reflect"), ("constant", "constant"), ("replicate", "edge"), ("circular", "wrap")],
)
@pytest.mark.parametrize(("n_fft", "hop", "width"), [(8, 2, 8), (9, 4, 6), (6, 3, 5)])
def test_stft_and_its_inverse(pad_mode, numpy_mode, n_fft, hop, width):
    x, window = signal(2, 37), mt.rand(width, dtype=mt.float64) + 0.5
    padded = np.pad(x.numpy(), [(0, 0), (n_fft // 2, n_fft // 2)], numpy_mode)
    frames = np.lib.stride_tricks.sliding_window_view(padded, n_fft, -1)[:, ::hop]
    taper = np.pad(window.numpy(), ((n_fft - width) // 2, (n_fft - width + 1) // 2))
    spectra = x.stft(n_fft, hop, width, window, pad_mode=pad_mode, return_complex=True)
    assert_close(spectra, np.fft.rfft(frames * taper).mT)
    assert_close(spectra.istft(n_fft, hop, width, window, length=37), x)


def test_stft_of_complex_signals_and_aligned_windows():
    z = signal(20, complex=True)
    spectra = mt.stft(z, 8, normalized=True)
    assert_close(mt.istft(spectra, 8, normalized=True, length=30, return_complex=True)[:20], z)
    aligned = mt.stft(mt.arange(1.0, 12), 8, 2, 4, center=False, align_to_window=True, return_complex=True)
    assert aligned[0].real.tolist() == [10, 18, 26, 34]


def test_stft_derivatives_and_batches():
    def filtered(x, window):
        spectra = mt.stft(x, 4, 2, window=window, return_complex=True)
        return mt.istft(spectra * spectra, 4, 2, window=window)

    x, window = signal(2, 6), mt.rand(4, dtype=mt.float64) + 0.5
    assert_close(mt.vmap(filtered, (0, None))(x, window), filtered(x, window))
    assert_close(mt.func.jacfwd(filtered)(x, window), mt.func.jacrev(filtered)(x, window))
    inputs = x[0].clone().requires_grad_(), window.requires_grad_()
    assert gradcheck(filtered, inputs) and gradgradcheck(filtered, inputs)


WINDOWS = {
    "bartlett": {}, "blackman": {}, "cosine": {}, "exponential": {"tau": 3.0}, "gaussian": {"std": 2.0},
    "general_cosine": {"a": [0.4, 0.3, 0.2]}, "general_hamming": {"alpha": 0.7}, "hamming": {}, "hann": {},
    "kaiser": {"beta": 5.0}, "nuttall": {},
}  # fmt: skip


@pytest.mark.parametrize("name", mt.signal.windows.__all__)
def test_windows(name):
    for size, sym in itertools.product((0, 1, 2, 7, 8), (True, False)):
        expected = getattr(scipy.signal.windows, name)(size, sym=sym, **WINDOWS[name])
        assert_close(getattr(mt.signal.windows, name)(size, sym=sym, dtype=mt.float64, **WINDOWS[name]), expected)
        if top_level := getattr(mt, f"{name}_window", None):
            assert_close(top_level(size, not sym, dtype=mt.float64, **WINDOWS[name]), expected)


def test_a_narrow_kaiser_window_does_not_overflow():
    assert mt.kaiser_window(3, False, 1000.0).tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: mt.fft.fft(x, 0), RuntimeError, "fft: invalid number of data points"),
        (lambda x: mt.fft.fft(x, -1), RuntimeError, "fft: invalid number of data points"),
        (lambda x: mt.fft.irfft(x[:, :1]), RuntimeError, "irfft: invalid number of data points"),
        (lambda x: mt.fft.fft(x, 1 << 50), RuntimeError, "more than 2"),
        (lambda x: mt.fft.ifft(x, norm="both"), RuntimeError, "ifft: norm"),
        (lambda x: mt.fft.fft(x[0, 0]), IndexError, "no dimensions"),
        (lambda x: mt.fft.fft2(x[0]), IndexError, "fft2: dimension out of range"),
        (lambda x: mt.fft.fft(x.half()), RuntimeError, "unsupported dtype"),
        (lambda x: mt.fft.rfft(x * 1j), RuntimeError, "expected a real tensor"),
        (lambda x: mt.fft.rfftn(x, dim=()), RuntimeError, "at least one dimension"),
        (lambda x: mt.fft.fftn(x, (2, 2, 2)), RuntimeError, "3 sizes"),
        (lambda x: mt.fft.fftn(x, (2,), (0, 1)), RuntimeError, "same length"),
        (lambda x: mt.fft.fftn(x, dim=(0, -2)), RuntimeError, "more than once"),
        (lambda x: mt.fft.fftfreq(4, dtype=mt.int64), RuntimeError, "floating point"),
        (lambda x: mt.stft(x, 4), RuntimeError, "return_complex"),
        (lambda x: mt.stft(x, 4, 0, return_complex=True), RuntimeError, "hop_length"),
        (lambda x: mt.stft(x, 4, window=x[0], return_complex=True), RuntimeError, "1-D window"),
        (lambda x: mt.stft(x, 16, return_complex=True), RuntimeError, "cannot pad"),
        (lambda x: mt.stft(x, 16, center=False, return_complex=True), RuntimeError, "8 samples"),
        (lambda x: mt.stft(x * 1j, 4, onesided=True), RuntimeError, "onesided"),
        (lambda x: mt.istft(x, 4), RuntimeError, "expected a complex"),
        (lambda x: mt.istft(x * 1j, 8), RuntimeError, "expected 5 frequencies"),
        (lambda x: mt.istft(x * 1j, 4, window=mt.hann_window(4), center=False), RuntimeError, "add up to zero"),
        (lambda x: mt.hann_window(-1), RuntimeError, "negative"),
        (lambda x: mt.signal.windows.hann(-1), ValueError, "negative"),
        (lambda x: mt.signal.windows.gaussian(3, std=0), ValueError, "std must be positive"),
        (lambda x: mt.signal.windows.exponential(3, center=1), ValueError, "center"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(mt.ones(3, 8))


def test_istft_under_vmap_over_windows():
    x, windows = mt.randn(40), mt.rand(2, 8) + 0.5
    again = mt.vmap(lambda w: mt.istft(mt.stft(x, 8, window=w, return_complex=True), 8, window=w))(windows)
    assert mt.allclose(again, x.expand(2, 40), atol=1e-5)
