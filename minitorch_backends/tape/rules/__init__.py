"""Gradient rules by op family, written in backend ops so that they work on any backend and to any order."""

from minitorch_backends.tape.rules import elementwise, factorizations, layers, reductions, sparse, special, spectral
from minitorch_backends.tape.rules.movement import CONCAT

__all__ = ["CONCAT", "elementwise", "factorizations", "layers", "reductions", "sparse", "special", "spectral"]
