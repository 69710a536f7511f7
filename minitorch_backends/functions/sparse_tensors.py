"""The names that make sparse tensors and take them apart. `sparse/` has what they and other functions do with them."""

from collections.abc import Sequence
from typing import Any

from minitorch_backends.core import dtypes
from minitorch_backends.core.calling import RIGHT_FOR_COMPLEX, attribute, constant, method, public
from minitorch_backends.core.devices import DeviceLike
from minitorch_backends.core.tensor import Tensor
from minitorch_backends.functions.creation import zeros
from minitorch_backends.functions.sparse import encoding
from minitorch_backends.functions.sparse.building import from_compressed, from_coordinates
from minitorch_backends.functions.sparse.encoding import Sparse, from_dense, sparse_of
from minitorch_backends.functions.sparse.pattern import COO, CSC, CSR, INDEX_NAMES, STRIDED
from minitorch_backends.functions.sparse.pattern import layout as layout
from minitorch_backends.functions.sparse.router import pass_on

strided, sparse_coo, sparse_csr, sparse_csc = layout
constant("layout", layout)
for _layout in layout:
    constant(_layout.name, _layout)

_OWN = (
    "layout", "is_sparse", "is_sparse_csr", "sparse_dim", "dense_dim", "_nnz", "is_coalesced", "coalesce", "values",
    "_values", "indices", "_indices", "crow_indices", "col_indices", "ccol_indices", "row_indices", "to_dense",
    "to_sparse", "to_sparse_coo", "to_sparse_csr", "to_sparse_csc", "sparse_mask", "spmm", "smm", "hspmm",
    "sparse_coo_tensor", "sparse_csr_tensor", "sparse_csc_tensor", "sparse_compressed_tensor",
)  # fmt: skip
pass_on(*_OWN)
RIGHT_FOR_COMPLEX.update(_OWN)


def _finished(op: str, value: Sparse, requires_grad: bool, pin_memory: bool) -> Tensor:
    if pin_memory:
        raise NotImplementedError(f"{op}: pin_memory=True is not supported")
    return value.tensor().requires_grad_() if requires_grad else value.tensor()


@public(method=False, out=False)
def sparse_coo_tensor(
    indices: Any = None, values: Any = None, size: Sequence[int] | None = None, *, dtype: dtypes.dtype | None = None,
    device: DeviceLike = None, pin_memory: bool = False, requires_grad: bool = False,
    check_invariants: bool | None = None, is_coalesced: bool | None = None,
) -> Tensor:  # fmt: skip
    """`values[k]` at the place `indices[:, k]`, summed where places repeat. The indices are always checked."""
    op = "sparse_coo_tensor"
    if values is None:
        if (size is None) == (indices is None):
            raise TypeError(f"{op}: expected indices and values, or a size alone")
        size = tuple(indices if size is None else size)
        indices, values = zeros(len(size), 0), zeros(0, dtype=dtype, device=device)
    value = from_coordinates(op, indices, values, size, dtype, device, is_coalesced)
    return _finished(op, value, requires_grad, pin_memory)


@public(method=False, out=False)
def sparse_compressed_tensor(
    compressed_indices: Any, plain_indices: Any, values: Any, size: Sequence[int] | None = None, *,
    dtype: dtypes.dtype | None = None, layout: layout | None = None, device: DeviceLike = None,
    pin_memory: bool = False, requires_grad: bool = False, check_invariants: bool | None = None,
) -> Tensor:  # fmt: skip
    """`sparse_csr_tensor` or `sparse_csc_tensor`, as `layout` says. The indices are always checked."""
    if layout is not CSR and layout is not CSC:
        raise RuntimeError(f"sparse_compressed_tensor: expected the layout {CSR} or {CSC}, got {layout}")
    op = f"{layout.name}_tensor"
    value = from_compressed(op, layout, compressed_indices, plain_indices, values, size, dtype, device)
    return _finished(op, value, requires_grad, pin_memory)


def _compressed(target: layout, options: dict[str, Any], *parts: Any) -> Tensor:
    if options.pop("layout", None) not in (None, target):
        raise RuntimeError(f"{target.name}_tensor: the layout must be {target}")
    return sparse_compressed_tensor(*parts, layout=target, **options)


@public(method=False, out=False)
def sparse_csr_tensor(
    crow_indices: Any, col_indices: Any, values: Any, size: Sequence[int] | None = None, **options: Any
) -> Tensor:
    """A matrix, or a batch of them, whose row `r` has the entries from `crow_indices[r]` to `crow_indices[r + 1]`."""
    return _compressed(CSR, options, crow_indices, col_indices, values, size)


@public(method=False, out=False)
def sparse_csc_tensor(
    ccol_indices: Any, row_indices: Any, values: Any, size: Sequence[int] | None = None, **options: Any
) -> Tensor:
    """As `sparse_csr_tensor`, by columns."""
    return _compressed(CSC, options, ccol_indices, row_indices, values, size)


@attribute("layout")
def layout_of(self: Tensor) -> layout:
    """How the elements are stored."""
    return self._value.pattern.layout if type(self._value) is Sparse else STRIDED


@attribute()
def is_sparse(self: Tensor) -> bool:
    """Whether the layout is `sparse_coo`."""
    return type(self._value) is Sparse and self._value.pattern.layout is COO


@attribute()
def is_sparse_csr(self: Tensor) -> bool:
    """Whether the layout is `sparse_csr`."""
    return layout_of(self) is CSR


def of_layout(op: str, tensor: Tensor, *layouts: layout) -> Sparse:
    """The value of a tensor that must have one of these layouts, or else any sparse one."""
    if (found := layout_of(tensor)) not in (layouts or (COO, CSR, CSC)):
        error = NotImplementedError if op.startswith(("_", "sparse.")) else RuntimeError
        raise error(f"{op}: expected {' or '.join(map(str, layouts)) or 'a sparse tensor'}, but the layout is {found}")
    return sparse_of(tensor)


@method()
def sparse_dim(self: Tensor) -> int:
    """How many dimensions the indices name. A compressed batch does not count."""
    found = layout_of(self)
    return 0 if found is STRIDED else sparse_of(self).sparse_dim if found is COO else 2


@method()
def dense_dim(self: Tensor) -> int:
    """How many dimensions each value has."""
    return self.ndim if layout_of(self) is STRIDED else sparse_of(self).values.ndim - 1


@method(name="_nnz")
def entry_count(self: Tensor) -> int:
    """How many entries are stored, in each matrix of a compressed batch."""
    return of_layout("_nnz", self).pattern.entry_shape[-1]


@method()
def is_coalesced(self: Tensor) -> bool:
    """Whether a COO tensor is known to have its entries in order, with one for each place."""
    return of_layout("is_coalesced", self, COO).pattern.coalesced


@method()
def coalesce(self: Tensor) -> Tensor:
    """A COO tensor with its entries in order, and those that share a place added up. Itself, if it is so already."""
    source = of_layout("coalesce", self, COO)
    if source.pattern.coalesced:
        return self
    result = source.merged()
    return (result.holding(source.values.clone()) if source.pattern.merging.slots is None else result).tensor()


def _coalesced(op: str, source: Sparse) -> Sparse:
    if source.pattern.layout is COO and not source.pattern.coalesced:
        raise RuntimeError(f"{op}: cannot get {op} on an uncoalesced tensor. Call coalesce() first.")
    return source


@method()
def values(self: Tensor) -> Tensor:
    """A view of the stored values. A COO tensor must be coalesced."""
    source = _coalesced("values", of_layout("values", self))
    return source.values.view(*source.pattern.entry_shape, *source.values.shape[1:])


@method()
def indices(self: Tensor) -> Tensor:
    """The places of a coalesced COO tensor's entries, one in each column."""
    return _coalesced("indices", of_layout("indices", self, COO)).indices()[0]


@method(name="_values")
def stored_values(self: Tensor) -> Tensor:
    """The values of any COO tensor, outside the graph."""
    return of_layout("_values", self, COO).values.detach()


def _declare_indices(name: str, layout: layout, position: int) -> None:
    @method(name=name)
    def stored_indices(self: Tensor) -> Tensor:
        """The indices that the tensor was made with, for the layout that has these."""
        return of_layout(name, self, layout).indices()[position]


for _layout, _names in INDEX_NAMES.items():
    for _position, _name in enumerate(_names):
        _declare_indices("_indices" if _layout is COO else _name, _layout, _position)


@method()
def to_dense(self: Tensor, dtype: dtypes.dtype | None = None, *, masked_grad: bool | None = None) -> Tensor:
    """All the elements. Only those that are stored get a gradient."""
    if not encoding.is_sparse(self):
        return self if dtype is None else self.to(dtype)
    if masked_grad is False and self.requires_grad:
        raise NotImplementedError("to_dense: masked_grad=False is not supported")
    if dtype is not None:
        raise RuntimeError("to_dense: dtype is not supported for a sparse tensor. Use to().")
    return sparse_of(self).dense()


@method()
def to_sparse(
    self: Tensor, sparse_dim: int | None = None, *, layout: layout | None = None, blocksize: None = None,
    dense_dim: int | None = None,
) -> Tensor:  # fmt: skip
    """The elements that are not zero, as COO by default. With dense dimensions, the slices that are not all zero."""
    target = layout or COO
    if target is STRIDED or blocksize is not None:
        raise RuntimeError(f"to_sparse: cannot convert to {target} with blocksize={blocksize}")
    rank = sparse_dim if dense_dim is None else self.ndim - dense_dim
    if not encoding.is_sparse(self):
        rank = self.ndim if rank is None else rank
        if not min(self.ndim, 1) <= rank <= self.ndim:
            raise RuntimeError(f"to_sparse: a tensor of shape {list(self.shape)} cannot have {rank} sparse dimensions")
        return from_dense(self, rank).in_layout("to_sparse", target).tensor()
    source = sparse_of(self)
    if rank not in (None, source.sparse_dim):
        raise RuntimeError(f"to_sparse: cannot change from {source.sparse_dim} sparse dimensions to {rank}")
    return self if source.pattern.layout is target else source.in_layout("to_sparse", target).tensor()


@method()
def to_sparse_coo(self: Tensor) -> Tensor:
    """`to_sparse` with the layout `sparse_coo`."""
    return to_sparse(self)


@method()
def to_sparse_csr(self: Tensor, dense_dim: int | None = None) -> Tensor:
    """`to_sparse` with the layout `sparse_csr`."""
    return to_sparse(self, layout=CSR, dense_dim=dense_dim)


@method()
def to_sparse_csc(self: Tensor, dense_dim: int | None = None) -> Tensor:
    """`to_sparse` with the layout `sparse_csc`."""
    return to_sparse(self, layout=CSC, dense_dim=dense_dim)


@method()
def sparse_mask(self: Tensor, mask: Tensor) -> Tensor:
    """This tensor's elements at the entries of a sparse one."""
    pattern = of_layout("sparse_mask", mask).pattern
    encoding.check_alike("sparse_mask", self, mask)
    return Sparse(pattern, encoding.entries_at(pattern, self)).tensor()


@public(method=False)
def spmm(input: Tensor, mat2: Tensor) -> Tensor:
    """An older name of `mm`."""
    return input.mm(mat2)


@public(method=False, out=False)
def hspmm(mat1: Tensor, mat2: Tensor) -> Tensor:
    """A COO matrix times a dense one, as a sparse tensor of the rows that have entries."""
    rows = of_layout("hspmm", mat1, COO).pattern.picked([0]).merging.pattern
    return Sparse(rows, encoding.entries_at(rows, mat1.mm(mat2))).tensor()


@public(out=False)
def smm(input: Tensor, mat: Tensor) -> Tensor:
    """A COO matrix times a dense one, as a COO matrix."""
    of_layout("smm", input, COO)
    return input.mm(mat).to_sparse()
