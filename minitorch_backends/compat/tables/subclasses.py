"""The private names around tensor subclasses, storages and gradients."""

from minitorch_backends.compat.names import raises, same_as

same_as(
    "_C", "functions.overriding", "DisableTorchFunction DisableTorchFunctionSubclass",
    _disabled_torch_function_impl="disabled_torch_function_impl",
)  # fmt: skip
same_as(
    "_C", "overrides", _has_torch_function="has_torch_function", _has_torch_function_unary="has_torch_function_unary",
    _has_torch_function_variadic="has_torch_function_variadic",
)  # fmt: skip
same_as("_tensor", "functions.subclasses", _convert="_converted")
same_as("storage", "", "TypedStorage UntypedStorage")
same_as("types", "", Storage="UntypedStorage")
raises(
    "utils.checkpoint", "a policy chooses among the ops of PyTorch's dispatcher",
    "CheckpointPolicy SelectiveCheckpointContext create_selective_checkpoint_contexts",
)  # fmt: skip
