"""What a transform of random variables is, and the ways to combine them."""

import functools
import math
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import minitorch_backends as mt
from minitorch_backends import Size, Tensor
from minitorch_backends.distributions import constraints
from minitorch_backends.distributions.utils import _sum_rightmost, lazy_property


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, Tensor) or isinstance(second, Tensor):
        return bool((first == second).all())
    return bool(first == second)


class Transform:
    """A differentiable map with a known inverse. With `cache_size=1`, undoing its latest call gives that input back."""

    bijective: Any = False
    domain: Any
    codomain: Any
    _SETTINGS: ClassVar[tuple[str, ...] | None] = None
    """The attributes that are its constructor's arguments. Without them, a transform equals only itself."""

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"{type(self).__name__}: cache_size must be 0 or 1, got {cache_size}")
        self._cache_size = cache_size
        self._cached_x_y: tuple[Any, Any] = (None, None)
        self._inv: Any = None
        super().__init__()  # a subclass may be a Module too

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_inv": None}

    @property
    def event_dim(self) -> int:
        """How many of the last dimensions it maps together."""
        if self.domain.event_dim != self.codomain.event_dim:
            raise ValueError(f"{type(self).__name__}: use domain.event_dim or codomain.event_dim, which differ")
        return int(self.domain.event_dim)

    def _inverted(self) -> "Transform":
        return _InverseTransform(self)

    @property
    def inv(self) -> "Transform":
        """The inverse, whose own inverse is this."""
        inverse: Transform | None = self._inv and self._inv()
        if inverse is None:
            inverse = self._inverted()
            self._inv = weakref.ref(inverse)
        return inverse

    if TYPE_CHECKING:
        sign: Any
    else:

        @property
        def sign(self):
            """1 if it is an increasing map of numbers, and -1 if it is a decreasing one."""
            raise NotImplementedError(f"{type(self).__name__} has no sign")

    def with_cache(self, cache_size: int = 1) -> "Transform":
        """The same transform with another `cache_size`."""
        if cache_size == self._cache_size:
            return self
        if self._SETTINGS is None and type(self).__init__ is not Transform.__init__:
            raise NotImplementedError(f"{type(self).__name__} has no with_cache")
        return type(self)(*(getattr(self, name) for name in self._SETTINGS or ()), cache_size=cache_size)  # type: ignore[misc]

    def __eq__(self, other: object) -> bool:
        if self is other or self._SETTINGS is None or type(other) is not type(self):
            return self is other
        return all(_same(getattr(self, name), getattr(other, name)) for name in self._SETTINGS)

    def __hash__(self) -> int:
        return object.__hash__(self) if self._SETTINGS is None else hash(type(self))

    def __call__(self, x: Tensor) -> Tensor:
        if self._cache_size and x is self._cached_x_y[0]:
            return self._cached_x_y[1]
        y = self._call(x)
        self._cached_x_y = (x, y) if self._cache_size else (None, None)
        return y

    def _inv_call(self, y: Tensor) -> Tensor:
        if self._cache_size and y is self._cached_x_y[1]:
            return self._cached_x_y[0]
        x = self._inverse(y)
        self._cached_x_y = (x, y) if self._cache_size else (None, None)
        return x

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no _call")

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no inverse")

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """How much the map stretches volume at `x`, where it gives `y`, as a logarithm."""
        raise NotImplementedError(f"{type(self).__name__} has no log_abs_det_jacobian")

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        """The shape of the result for an input of this shape."""
        return shape

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        """The shape of the input for a result of this shape."""
        return shape

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class _InverseTransform(Transform):
    _SETTINGS = ("_inv",)

    def __init__(self, transform: Transform) -> None:
        super().__init__(transform._cache_size)
        self._inv = transform

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    domain = constraints.dependent_property(lambda self: self._inv.codomain, is_discrete=False)
    codomain = constraints.dependent_property(lambda self: self._inv.domain, is_discrete=False)
    bijective = property(lambda self: self._inv.bijective)
    sign = property(lambda self: self._inv.sign)
    inv: Any = property(lambda self: self._inv)

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self.inv.with_cache(cache_size).inv

    def __call__(self, x: Tensor) -> Tensor:
        return self._inv._inv_call(x)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return mt.neg(self._inv.log_abs_det_jacobian(y, x))

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return Size(self._inv.inverse_shape(shape))

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return Size(self._inv.forward_shape(shape))

    def __repr__(self) -> str:
        return f"_InverseTransform({self._inv!r})"


def _cached(parts: Sequence[Transform], cache_size: int) -> list[Transform]:
    return [part.with_cache(cache_size) if cache_size else part for part in parts]


def _widened(constraint: constraints.Constraint, event_dim: int) -> constraints.Constraint:
    extra = event_dim - constraint.event_dim
    return constraints.independent(constraint, extra) if extra else constraint


class ComposeTransform(Transform):
    """Several transforms, one after another."""

    _SETTINGS = ("parts",)

    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = _cached(parts, cache_size)

    def _event_dims(self) -> list[int]:
        """The fewest dimensions that are mapped together, at the input and after each part."""
        dims, lacking = [0], 0
        for part in self.parts:
            lacking = max(lacking, part.domain.event_dim - dims[-1])
            dims.append(dims[-1] + part.codomain.event_dim - part.domain.event_dim)
        return [dim + lacking for dim in dims]

    @constraints.dependent_property(is_discrete=False)
    def domain(self) -> constraints.Constraint:
        return _widened(self.parts[0].domain, self._event_dims()[0]) if self.parts else constraints.real

    @constraints.dependent_property(is_discrete=False)
    def codomain(self) -> constraints.Constraint:
        return _widened(self.parts[-1].codomain, self._event_dims()[-1]) if self.parts else constraints.real

    bijective = property(lambda self: all(part.bijective for part in self.parts))
    sign = property(lambda self: math.prod(part.sign for part in self.parts))

    def _inverted(self) -> Transform:
        inverse = ComposeTransform([part.inv for part in reversed(self.parts)])
        inverse._inv = weakref.ref(self)
        return inverse

    def __call__(self, x: Tensor) -> Tensor:
        return functools.reduce(lambda value, part: part(value), self.parts, x)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        terms = []
        for number, (part, dim) in enumerate(zip(self.parts, self._event_dims(), strict=False), 1):
            after = y if number == len(self.parts) else part(x)
            terms.append(_sum_rightmost(part.log_abs_det_jacobian(x, after), dim - part.domain.event_dim))
            x = after
        return functools.reduce(operator.add, terms) if terms else mt.zeros_like(x)

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return functools.reduce(lambda sizes, part: part.forward_shape(sizes), self.parts, shape)

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return functools.reduce(lambda sizes, part: part.inverse_shape(sizes), reversed(self.parts), shape)

    def __repr__(self) -> str:
        return "ComposeTransform(\n    " + ",\n    ".join(map(repr, self.parts)) + "\n)"


identity_transform = ComposeTransform([])


class IndependentTransform(Transform):
    """Counts some more dimensions as mapped together, which changes only `log_abs_det_jacobian`."""

    _SETTINGS = ("base_transform", "reinterpreted_batch_ndims")

    def __init__(self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.base_transform = base_transform.with_cache(cache_size)
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims

    def _wider(self, constraint: constraints.Constraint) -> constraints.Constraint:
        return constraints.independent(constraint, self.reinterpreted_batch_ndims)

    domain = constraints.dependent_property(lambda self: self._wider(self.base_transform.domain), is_discrete=False)
    codomain = constraints.dependent_property(lambda self: self._wider(self.base_transform.codomain), is_discrete=False)
    bijective = property(lambda self: self.base_transform.bijective)
    sign = property(lambda self: self.base_transform.sign)

    def _call(self, x: Tensor) -> Tensor:
        return self.base_transform(with_dims(self, x, self.domain.event_dim))

    def _inverse(self, y: Tensor) -> Tensor:
        return self.base_transform.inv(with_dims(self, y, self.codomain.event_dim))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return _sum_rightmost(self.base_transform.log_abs_det_jacobian(x, y), self.reinterpreted_batch_ndims)

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return self.base_transform.forward_shape(shape)

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return self.base_transform.inverse_shape(shape)

    def __repr__(self) -> str:
        return f"IndependentTransform({self.base_transform!r}, {self.reinterpreted_batch_ndims})"


def with_dims(transform: Transform, x: Any, count: int) -> Any:
    """A tensor or a shape, if it has at least `count` dimensions."""
    if len(shape := getattr(x, "shape", x)) < count:
        raise ValueError(f"{type(transform).__name__}: expected at least {count} dimensions, got shape {list(shape)}")
    return x


class _Piecewise(Transform):
    _join: ClassVar[Callable[..., Tensor]]

    def __init__(self, tseq: Sequence[Transform], dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.transforms, self.dim = _cached(tseq, cache_size), dim

    bijective = property(lambda self: all(part.bijective for part in self.transforms))

    def _pieces(self, x: Tensor) -> Sequence[Tensor]:
        raise NotImplementedError

    def _each(self, apply: Callable[..., Tensor], *tensors: Tensor) -> list[Tensor]:
        return [apply(*arguments) for arguments in zip(self.transforms, *map(self._pieces, tensors), strict=True)]

    def _call(self, x: Tensor) -> Tensor:
        return type(self)._join(self._each(lambda part, piece: part(piece), x), self.dim)

    def _inverse(self, y: Tensor) -> Tensor:
        return type(self)._join(self._each(lambda part, piece: part.inv(piece), y), self.dim)


class StackTransform(_Piecewise):
    """One transform for each position along `dim`."""

    _SETTINGS = ("transforms", "dim")
    _join = mt.stack
    domain = constraints.dependent_property(
        lambda self: constraints.stack([t.domain for t in self.transforms], self.dim)
    )
    codomain = constraints.dependent_property(
        lambda self: constraints.stack([t.codomain for t in self.transforms], self.dim)
    )

    def _pieces(self, x: Tensor) -> Sequence[Tensor]:
        return x.unbind(self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return mt.stack(self._each(lambda part, *pieces: part.log_abs_det_jacobian(*pieces), x, y), self.dim)


class CatTransform(_Piecewise):
    """One transform for each stretch of `dim`."""

    _SETTINGS = ("transforms", "dim", "lengths")
    _join = mt.cat

    def __init__(
        self, tseq: Sequence[Transform], dim: int = 0, lengths: Sequence[int] | None = None, cache_size: int = 0
    ) -> None:
        super().__init__(tseq, dim, cache_size)
        self.lengths = [1] * len(self.transforms) if lengths is None else list(lengths)

    @lazy_property
    def length(self) -> int:
        """The size of `dim`."""
        return sum(self.lengths)

    def _joined(self, side: str) -> constraints.Constraint:
        return constraints.cat([getattr(part, side) for part in self.transforms], self.dim, self.lengths)

    domain = constraints.dependent_property(lambda self: self._joined("domain"))
    codomain = constraints.dependent_property(lambda self: self._joined("codomain"))

    def _pieces(self, x: Tensor) -> Sequence[Tensor]:
        return x.split(self.lengths, self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        joint = self.event_dim
        terms = self._each(
            lambda part, *xy: _sum_rightmost(part.log_abs_det_jacobian(*xy), joint - part.event_dim), x, y
        )
        place = self.dim % x.ndim - x.ndim + joint
        return mt.cat(terms, place) if place < 0 else functools.reduce(operator.add, terms)
