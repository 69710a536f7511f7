"""Functions whose own body is right for complex tensors, because it only calls functions that have a rule."""

from minitorch_backends.core.calling import RIGHT_FOR_COMPLEX

_BY_FAMILY = {
    "values": """
        item tolist numpy from_numpy __array__ __array_wrap__ __bool__ __contains__ __copy__ __format__
        __cuda_array_interface__ __iter__ __reduce_ex__ __repr__ __reversed__
    """,
    "parts": "real imag real= imag= H mH itemsize",
    "copies": "cpu type_as contiguous is_contiguous new_zeros new_ones new_tensor zero_",
    "views": """
        view_as reshape_as ravel unflatten t mT expand_as broadcast_to broadcast_tensors chunk tensor_split meshgrid
    """,
    "joins": "hstack vstack column_stack tile diff diag diag_embed fill_diagonal_",
    "indexing": "index_put index_copy index_fill scatter_add scatter_add_ nonzero argwhere",
    "arithmetic": "reciprocal square any all nansum nanmean isclose allclose equal logical_not",
    "other names": "arccos_ arccosh_ arcsin_ arcsinh_ arctan_ arctanh_ negative_",
    "layers": """
        nn.functional.tanh nn.functional.sigmoid nn.functional.softsign nn.functional.tanhshrink nn.functional.softmin
        nn.functional.softmax nn.functional.log_softmax nn.functional.pairwise_distance
        nn.functional.triplet_margin_with_distance_loss nn.functional.channel_shuffle
        constant_pad_nd triplet_margin_loss
    """,
    "products": "norm outer trace einsum",
}

for _names in _BY_FAMILY.values():
    RIGHT_FOR_COMPLEX.update(_names.split())
