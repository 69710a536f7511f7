"""What `op_db` has no samples of: values at the edges, and the rarer arguments of `stft` and `istft`."""

import importlib
import itertools
import math

import numpy as np
import pytest
import torch

import minitorch_backends as mt

EDGES = [-200.0, -2.5, -1.0, -0.0, 0.0, 1e-9, 0.5, 1.0, 2.0, 200.0, math.nan]
UNARY = """
    airy_ai bessel_j0 bessel_j1 bessel_y0 bessel_y1 digamma entr erfc erfcx erfinv exp2 gammaln i0 i0e i1 i1e log_ndtr
    modified_bessel_i0 modified_bessel_i1 modified_bessel_k0 modified_bessel_k1 ndtr ndtri scaled_modified_bessel_k0
    scaled_modified_bessel_k1 sinc spherical_bessel_j0
"""


def assert_same(function, *arrays, tolerance=1e-10):
    ours, theirs = (function(library, *map(library.tensor, arrays)).numpy() for library in (mt, torch))
    np.testing.assert_allclose(ours, theirs, tolerance, tolerance, strict=True)


@pytest.mark.parametrize("name", ["special", "fft", "signal.windows"])
def test_a_namespace_has_the_same_functions(name):
    ours, theirs = (importlib.import_module(f"{library.__name__}.{name}") for library in (mt, torch))
    assert set(theirs.__all__) - {"Tensor"} <= set(ours.__all__) <= set(dir(theirs))


@pytest.mark.parametrize("name", UNARY.split())
def test_special_functions_at_the_edges(name):
    assert_same(lambda library, x: getattr(library.special, name)(x), np.array(EDGES), tolerance=1e-5)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("n_fft", "hop", "width"), [(8, 2, 8), (9, 3, 4), (10, 3, 7)])
def test_short_time_transforms(n_fft, hop, width):
    rng = np.random.default_rng(0)
    real, window = rng.standard_normal((2, 31)), rng.random(width) + 0.5
    for x, normalized, length in itertools.product((real, real + 1j * real[::-1]), (False, True), (None, 20, 50)):
        options = {"hop_length": hop, "win_length": width, "normalized": normalized}

        def there_and_back(library, x, window, options=options, length=length):
            spectra = library.stft(x, n_fft, window=window, return_complex=True, **options) ** 2
            covered = length if width == n_fft or length == 20 else None
            return library.istft(
                spectra, n_fft, window=window, length=covered, return_complex=x.is_complex(), **options
            )

        assert_same(there_and_back, x, window)
