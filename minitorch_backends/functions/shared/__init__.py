"""Shared memory, which is loaded when a tensor is first put there."""
