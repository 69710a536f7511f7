"""Counter-based random numbers: the same on every backend and for any number of threads."""

import math
from typing import Protocol

from minitorch_backends.backend.arguments import A, Counter, Shape
from minitorch_backends.backend.compose import cast, widen
from minitorch_backends.backend.declare import op
from minitorch_backends.backend.dtypes import FLOAT32, FLOAT64, DType
from minitorch_backends.backend.primitives import Primitives

# The constants of SplitMix64 (Steele, Lea and Flood, 2014), as signed 64-bit integers.
GAMMA = 0x9E3779B97F4A7C15 - (1 << 64)
FIRST_MIXER = 0xBF58476D1CE4E5B9 - (1 << 64)
SECOND_MIXER = 0x94D049BB133111EB - (1 << 64)


class RandomOps(Primitives[A], Protocol[A]):
    """A draw of `n` elements, in row-major order, uses positions `offset` to `offset + n - 1` of its stream."""

    def random_bits(self, shape: Shape, counter: Counter, /) -> A:
        """64 random bits as int64: the SplitMix64 mix of `key + position * GAMMA`."""
        position = self.add(self.arange(math.prod(shape)), counter.offset)
        bits = self.add(self.mul(position, GAMMA), counter.key)
        bits = self.mul(self.bitwise_xor(bits, _bit_field(self, bits, 30, 34)), FIRST_MIXER)
        bits = self.mul(self.bitwise_xor(bits, _bit_field(self, bits, 27, 37)), SECOND_MIXER)
        return self.reshape(self.bitwise_xor(bits, _bit_field(self, bits, 31, 33)), shape)

    @op(exact=True)
    def uniform(self, shape: Shape, dtype: DType, counter: Counter, /) -> A:
        """Values in [0, 1), exactly the top 24 (float32) or 53 (float64) random bits as a fraction."""
        width = 53 if dtype == FLOAT64 else 24
        top = _bit_field(self, self.random_bits(shape, counter), 64 - width, width)
        return self.mul(self.astype(top, dtype), 2.0**-width)

    def normal(self, shape: Shape, dtype: DType, counter: Counter, /) -> A:
        """Standard normal float32 or float64 values: Box-Muller on the top 32 and the bottom 24 random bits."""
        bits = self.random_bits(shape, counter)
        # float64 makes float32 results independent of a backend's own log and cos, but for rare last digits.
        radial = self.mul(self.astype(self.add(_bit_field(self, bits, 32, 32), 1), FLOAT64), 2.0**-32)
        angle = self.mul(self.astype(_bit_field(self, bits, 0, 24), FLOAT64), math.tau * 2.0**-24)
        return cast(self, self.mul(self.sqrt(self.mul(self.log(radial), -2.0)), self.cos(angle)), dtype)

    @op(linear=True)
    def dropout(self, x: A, p: float, counter: Counter, /) -> A:
        """`x` times 0 where a float32 `uniform` is below `p`, and times `1 / (1 - p)` elsewhere, for 0 < p < 1."""
        wide = widen(self, x)
        keep = self.astype(self.le(p, self.uniform(x.shape, FLOAT32, counter)), wide.dtype)
        return cast(self, self.mul(wide, self.mul(keep, 1 / (1 - p))), x.dtype)


def _bit_field(b: Primitives[A], bits: A, first: int, width: int) -> A:
    return b.bitwise_and(b.bitwise_right_shift(bits, first), (1 << width) - 1)
