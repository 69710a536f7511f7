"""Function transforms. They take nested tuples, lists and dicts of tensors, and nest in any order."""

from minitorch_backends.func.batching import vmap
from minitorch_backends.func.forward import jvp
from minitorch_backends.func.jacobians import hessian, jacfwd, jacrev
from minitorch_backends.func.linear import functionalize, linearize
from minitorch_backends.func.modules import functional_call, replace_all_batch_norm_modules_, stack_module_state
from minitorch_backends.func.reverse import grad, grad_and_value, vjp

__all__ = [
    "functional_call", "functionalize", "grad", "grad_and_value", "hessian", "jacfwd", "jacrev", "jvp", "linearize",
    "replace_all_batch_norm_modules_", "stack_module_state", "vjp", "vmap",
]  # fmt: skip
