"""Sparse tensors. `functions/sparse_tensors.py` declares their names, and the rules here load with the first one."""
