"""Labels for blocks of code, which show in the traces of `debug.profile`."""

from minitorch_backends.debug.profiler import record_function

__all__ = ["record_function"]
