"""Undocumented names that libraries for graphs, geometry, probability and optimization reach for."""

from typing import Any

import minitorch_backends as mt
from minitorch_backends.compat.names import no_effect, raises, same_as, unchanged, works
from minitorch_backends.functions import printing


class _PrintOptions:
    """What `set_printoptions` has chosen."""

    def __getattr__(self, name: str) -> Any:
        return getattr(printing._options, name)

    def __setattr__(self, name: str, value: Any) -> None:
        mt.set_printoptions(**{name: value})


def _tensor_str(self: mt.Tensor, indent: int) -> str:
    """A tensor's elements in brackets, with each line but the first moved right by `indent`."""
    return printing._elements(self).replace("\n" + " " * len(f"{printing._title(self)}("), "\n" + " " * indent)


def _standard_gamma(input: mt.Tensor) -> mt.Tensor:
    return mt.distributions.Gamma(input, 1.0, validate_args=False).rsample()


def _rows_compressed(input: mt.Tensor, size: int, *, out_int32: bool = False) -> mt.Tensor:
    """Where each of `size` rows starts among sorted row numbers, and where the last one ends."""
    return mt.searchsorted(input, mt.arange(size + 1, dtype=input.dtype, device=input.device), out_int32=out_int32)


def _rows_expanded(
    crow_indices: mt.Tensor, col_indices: mt.Tensor, *, out_int32: bool = False, transpose: bool = False
) -> mt.Tensor:
    pair = [mt.repeat_interleave(crow_indices.diff().long()), col_indices.long()]
    return mt.stack(pair[::-1] if transpose else pair).to(mt.int32 if out_int32 else mt.int64)


works(
    "", torch=mt, _standard_gamma=_standard_gamma, _convert_indices_from_coo_to_csr=_rows_compressed,
    _convert_indices_from_csr_to_coo=_rows_expanded,
)  # fmt: skip
works("_tensor_str", PRINT_OPTS=_PrintOptions(), _tensor_str=_tensor_str)
same_as("nn.utils.stateless", "func.modules", _reparametrize_module="swapped")
same_as("", "futures", "Future")
same_as("_C", "futures", "Future")
same_as("_C", "linalg", _LinAlgError="LinAlgError")
same_as("", "", dsmm="mm")
no_effect("_jit_internal", "no module is scripted", _copy_to_script_wrapper=unchanged)

# Subclasses that define `__torch_dispatch__` use these as the keys of their tables.
raises(
    "ops.aten", "ops do not pass through PyTorch's dispatcher",
    "_pin_memory.default _sparse_addmm.default _sparse_mm_reduce_impl.default _to_copy.default add.Tensor add_.Tensor "
    "alias.default cat.default clone.default detach.default flip.default index.Tensor index_select.default mm.default "
    "select.int slice.Tensor sort.default sort.stable squeeze.default squeeze.dim squeeze.dims sub.Tensor sub_.Tensor "
    "unbind.int unsqueeze.default",
)  # fmt: skip
