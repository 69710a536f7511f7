"""The randomised approximations of low rank, which only multiply by their matrix."""

from minitorch_backends.functions.sparse.router import pass_on

pass_on("svd_lowrank", "pca_lowrank")
