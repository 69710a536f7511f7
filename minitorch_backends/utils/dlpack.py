"""Sharing memory with other libraries through DLPack."""

from minitorch_backends.functions.dlpack import from_dlpack, to_dlpack

__all__ = ["from_dlpack", "to_dlpack"]
