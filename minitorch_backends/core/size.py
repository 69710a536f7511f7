"""The shape that users see."""

import math
from typing import Any, SupportsIndex, overload

from minitorch_backends.core import naming


class Size(tuple[int, ...]):
    """A tuple of sizes."""

    __slots__ = ()

    def numel(self) -> int:
        """The number of elements in a tensor of this shape."""
        return math.prod(self)

    @overload
    def __getitem__(self, key: SupportsIndex, /) -> int: ...
    @overload
    def __getitem__(self, key: slice, /) -> "Size": ...
    def __getitem__(self, key: Any, /) -> Any:
        item = tuple.__getitem__(self, key)
        return Size(item) if type(key) is slice else item

    def __add__(self, other: tuple[Any, ...], /) -> "Size":
        return Size(tuple.__add__(self, other))

    def __repr__(self) -> str:
        return f"{naming.prefix}.Size({list(self)})"
