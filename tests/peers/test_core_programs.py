import numpy as np
import pytest
import torch

import minitorch_backends as mt
from tests.core.programs import run_program


@pytest.mark.parametrize("first", range(0, 1000, 250))
def test_random_programs_agree(first, host_backend):
    for seed in range(first, first + 250):
        for ours, theirs in zip(run_program(mt, seed), run_program(torch, seed, guarded=True), strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-12, err_msg=f"seed {seed}", strict=True)
