"""`torch.library`: ops that a library defines in Python."""

from minitorch_backends.compat import custom_ops
from minitorch_backends.compat.names import no_effect, raises, unchanged, works

works(
    "library", Library=custom_ops.Library, custom_op=custom_ops.custom_op, define=custom_ops.define,
    impl=custom_ops.impl, register_autograd=custom_ops.register_autograd, register_kernel=custom_ops.register_kernel,
)  # fmt: skip
no_effect(
    "library", "it only gives an op's shapes to a tracer",
    register_fake=lambda op, func=None, /, **options: unchanged(func),
    impl_abstract=lambda op, func=None, /, **options: unchanged(func),
)  # fmt: skip
raises("library", "nothing is traced", "get_ctx opcheck")
raises("_custom_ops", "nothing is traced", "get_ctx")
