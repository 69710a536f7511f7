"""The methods and operators of `Tensor`, which are the functions of the other modules here."""

import builtins
from typing import TYPE_CHECKING, Any, Self

from minitorch_backends.core import backward as backward_pass
from minitorch_backends.core import dtypes, gradients, interop, printing, writes
from minitorch_backends.core.tensor import Tensor
from minitorch_backends.core.writes import in_place
from minitorch_backends.functions import (
    arithmetic,
    comparison,
    conversion,
    creation,
    gathering,
    indexing,
    joining,
    pointwise,
    products,
    random,
    reductions,
    sorting,
    statistics,
    views,
)
from minitorch_backends.functions.arithmetic import general_operator, operator


class Methods:
    """Type checkers see this as the base of `Tensor`. At run time its contents are copied there, to avoid a cycle."""

    abs = pointwise.abs
    acos = pointwise.acos
    asin = pointwise.asin
    atan = pointwise.atan
    atanh = pointwise.atanh
    bitwise_not = pointwise.bitwise_not
    ceil = pointwise.ceil
    cos = pointwise.cos
    cosh = pointwise.cosh
    erf = pointwise.erf
    exp = pointwise.exp
    expm1 = pointwise.expm1
    floor = pointwise.floor
    frac = pointwise.frac
    log = pointwise.log
    log10 = pointwise.log10
    log1p = pointwise.log1p
    log2 = pointwise.log2
    logit = pointwise.logit
    neg = pointwise.neg
    reciprocal = pointwise.reciprocal
    relu = pointwise.relu
    round = pointwise.round
    rsqrt = pointwise.rsqrt
    sigmoid = pointwise.sigmoid
    sign = pointwise.sign
    sin = pointwise.sin
    sinh = pointwise.sinh
    sqrt = pointwise.sqrt
    square = pointwise.square
    tan = pointwise.tan
    tanh = pointwise.tanh
    trunc = pointwise.trunc
    abs_ = in_place(pointwise.abs)
    acos_ = in_place(pointwise.acos)
    asin_ = in_place(pointwise.asin)
    atan_ = in_place(pointwise.atan)
    atanh_ = in_place(pointwise.atanh)
    bitwise_not_ = in_place(pointwise.bitwise_not)
    ceil_ = in_place(pointwise.ceil)
    cos_ = in_place(pointwise.cos)
    cosh_ = in_place(pointwise.cosh)
    erf_ = in_place(pointwise.erf)
    exp_ = in_place(pointwise.exp)
    expm1_ = in_place(pointwise.expm1)
    floor_ = in_place(pointwise.floor)
    frac_ = in_place(pointwise.frac)
    log_ = in_place(pointwise.log)
    log10_ = in_place(pointwise.log10)
    log1p_ = in_place(pointwise.log1p)
    log2_ = in_place(pointwise.log2)
    logit_ = in_place(pointwise.logit)
    neg_ = in_place(pointwise.neg)
    reciprocal_ = in_place(pointwise.reciprocal)
    relu_ = in_place(pointwise.relu)
    round_ = in_place(pointwise.round)
    rsqrt_ = in_place(pointwise.rsqrt)
    sigmoid_ = in_place(pointwise.sigmoid)
    sign_ = in_place(pointwise.sign)
    sin_ = in_place(pointwise.sin)
    sinh_ = in_place(pointwise.sinh)
    sqrt_ = in_place(pointwise.sqrt)
    square_ = in_place(pointwise.square)
    tan_ = in_place(pointwise.tan)
    tanh_ = in_place(pointwise.tanh)
    trunc_ = in_place(pointwise.trunc)

    add = arithmetic.add
    addcdiv = arithmetic.addcdiv
    addcmul = arithmetic.addcmul
    atan2 = arithmetic.atan2
    bitwise_and = arithmetic.bitwise_and
    bitwise_left_shift = arithmetic.bitwise_left_shift
    bitwise_or = arithmetic.bitwise_or
    bitwise_right_shift = arithmetic.bitwise_right_shift
    bitwise_xor = arithmetic.bitwise_xor
    div = arithmetic.div
    floor_divide = arithmetic.floor_divide
    fmod = arithmetic.fmod
    lerp = arithmetic.lerp
    logaddexp = arithmetic.logaddexp
    mul = arithmetic.mul
    pow = arithmetic.pow
    remainder = arithmetic.remainder
    sub = arithmetic.sub
    true_divide = arithmetic.true_divide
    xlogy = arithmetic.xlogy
    add_ = in_place(arithmetic.add)
    addcdiv_ = in_place(arithmetic.addcdiv)
    addcmul_ = in_place(arithmetic.addcmul)
    atan2_ = in_place(arithmetic.atan2)
    bitwise_and_ = in_place(arithmetic.bitwise_and)
    bitwise_left_shift_ = in_place(arithmetic.bitwise_left_shift)
    bitwise_or_ = in_place(arithmetic.bitwise_or)
    bitwise_right_shift_ = in_place(arithmetic.bitwise_right_shift)
    bitwise_xor_ = in_place(arithmetic.bitwise_xor)
    div_ = in_place(arithmetic.div)
    floor_divide_ = in_place(arithmetic.floor_divide)
    fmod_ = in_place(arithmetic.fmod)
    lerp_ = in_place(arithmetic.lerp)
    mul_ = in_place(arithmetic.mul)
    pow_ = in_place(arithmetic.pow)
    remainder_ = in_place(arithmetic.remainder)
    sub_ = in_place(arithmetic.sub)
    true_divide_ = in_place(arithmetic.true_divide)
    xlogy_ = in_place(arithmetic.xlogy)

    allclose = comparison.allclose
    clamp = comparison.clamp
    clamp_max = comparison.clamp_max
    clamp_min = comparison.clamp_min
    eq = comparison.eq
    equal = comparison.equal
    ge = comparison.ge
    gt = comparison.gt
    isclose = comparison.isclose
    isfinite = comparison.isfinite
    isinf = comparison.isinf
    isnan = comparison.isnan
    le = comparison.le
    logical_and = comparison.logical_and
    logical_not = comparison.logical_not
    logical_or = comparison.logical_or
    logical_xor = comparison.logical_xor
    lt = comparison.lt
    masked_fill = comparison.masked_fill
    maximum = comparison.maximum
    minimum = comparison.minimum
    nan_to_num = comparison.nan_to_num
    ne = comparison.ne
    clamp_ = in_place(comparison.clamp)
    clamp_max_ = in_place(comparison.clamp_max)
    clamp_min_ = in_place(comparison.clamp_min)
    eq_ = in_place(comparison.eq)
    ge_ = in_place(comparison.ge)
    gt_ = in_place(comparison.gt)
    le_ = in_place(comparison.le)
    logical_and_ = in_place(comparison.logical_and)
    logical_not_ = in_place(comparison.logical_not)
    logical_or_ = in_place(comparison.logical_or)
    logical_xor_ = in_place(comparison.logical_xor)
    lt_ = in_place(comparison.lt)
    masked_fill_ = in_place(comparison.masked_fill)
    nan_to_num_ = in_place(comparison.nan_to_num)
    ne_ = in_place(comparison.ne)

    all = reductions.all
    amax = reductions.amax
    amin = reductions.amin
    any = reductions.any
    argmax = reductions.argmax
    argmin = reductions.argmin
    count_nonzero = reductions.count_nonzero
    cumprod = reductions.cumprod
    cumsum = reductions.cumsum
    log_softmax = reductions.log_softmax
    logsumexp = reductions.logsumexp
    max = reductions.max
    mean = reductions.mean
    min = reductions.min
    nanmean = reductions.nanmean
    nansum = reductions.nansum
    prod = reductions.prod
    softmax = reductions.softmax
    sum = reductions.sum
    cumprod_ = in_place(reductions.cumprod)
    cumsum_ = in_place(reductions.cumsum)

    norm = statistics.norm
    std = statistics.std
    var = statistics.var

    argsort = sorting.argsort
    bincount = sorting.bincount
    kthvalue = sorting.kthvalue
    median = sorting.median
    sort = sorting.sort
    topk = sorting.topk
    unique = sorting.unique

    broadcast_to = views.broadcast_to
    chunk = views.chunk
    detach = views.detach
    diagonal = views.diagonal
    expand = views.expand
    expand_as = views.expand_as
    flatten = views.flatten
    movedim = views.movedim
    narrow = views.narrow
    permute = views.permute
    ravel = views.ravel
    reshape = views.reshape
    reshape_as = views.reshape_as
    select = views.select
    squeeze = views.squeeze
    t = views.t
    tensor_split = views.tensor_split
    transpose = views.transpose
    unbind = views.unbind
    unflatten = views.unflatten
    unsqueeze = views.unsqueeze
    view = views.view
    view_as = views.view_as

    diag = joining.diag
    diag_embed = joining.diag_embed
    diff = joining.diff
    fill_diagonal_ = joining.fill_diagonal_
    flip = joining.flip
    repeat = joining.repeat
    repeat_interleave = joining.repeat_interleave
    roll = joining.roll
    tile = joining.tile
    tril = joining.tril
    triu = joining.triu
    unfold = joining.unfold
    tril_ = in_place(joining.tril)
    triu_ = in_place(joining.triu)

    argwhere = gathering.argwhere
    gather = gathering.gather
    index_add = gathering.index_add
    index_add_ = gathering.index_add_
    index_copy = gathering.index_copy
    index_copy_ = gathering.index_copy_
    index_fill = gathering.index_fill
    index_fill_ = gathering.index_fill_
    index_select = gathering.index_select
    masked_select = gathering.masked_select
    nonzero = gathering.nonzero
    scatter = gathering.scatter
    scatter_ = gathering.scatter_
    scatter_add = gathering.scatter_add
    scatter_add_ = gathering.scatter_add_
    take = gathering.take
    take_along_dim = gathering.take_along_dim

    index_put = indexing.index_put
    index_put_ = indexing.index_put_

    addmm = products.addmm
    baddbmm = products.baddbmm
    bmm = products.bmm
    dot = products.dot
    matmul = products.matmul
    mm = products.mm
    mv = products.mv
    outer = products.outer
    trace = products.trace
    addmm_ = in_place(products.addmm)
    baddbmm_ = in_place(products.baddbmm)

    clone = conversion.clone
    contiguous = conversion.contiguous
    cpu = conversion.cpu
    cuda = conversion.cuda
    is_contiguous = conversion.is_contiguous
    to = conversion.to
    type_as = conversion.type_as

    bernoulli = random.bernoulli
    bernoulli_ = random.bernoulli_
    exponential_ = random.exponential_
    multinomial = random.multinomial
    normal_ = random.normal_
    random_ = random.random_
    uniform_ = random.uniform_

    copy_ = writes.copy_
    fill_ = writes.fill_
    zero_ = writes.zero_

    new_full = creation.new_full
    new_ones = creation.new_ones
    new_tensor = creation.new_tensor
    new_zeros = creation.new_zeros

    item = interop.item
    numpy = interop.numpy
    tolist = interop.tolist

    detach_ = gradients.detach_
    register_hook = gradients.register_hook
    register_post_accumulate_grad_hook = gradients.register_post_accumulate_grad_hook
    requires_grad_ = gradients.requires_grad_
    retain_grad = gradients.retain_grad

    backward = backward_pass.backward_method
    new_empty = creation.new_zeros
    split = views.split_method
    where = comparison.where_method
    clip, clip_ = clamp, clamp_
    multiply, divide, subtract, swapaxes = mul, div, sub, transpose
    squeeze_ = views.reshaping_in_place(views.squeeze)
    t_ = views.reshaping_in_place(views.t)
    transpose_ = views.reshaping_in_place(views.transpose)
    unsqueeze_ = views.reshaping_in_place(views.unsqueeze)

    __add__ = operator("add", arithmetic.add)
    __sub__ = operator("sub", arithmetic.sub)
    __mul__ = operator("mul", arithmetic.mul)
    __truediv__ = operator("div", arithmetic.true_divide)
    __radd__ = operator("add", arithmetic.add, reflected=True)
    __rsub__ = operator("sub", arithmetic.sub, reflected=True)
    __rmul__ = operator("mul", arithmetic.mul, reflected=True)
    __rtruediv__ = operator("div", arithmetic.true_divide, reflected=True)
    __floordiv__ = general_operator(arithmetic.floor_divide)
    __rfloordiv__ = general_operator(arithmetic.floor_divide, reflected=True)
    __mod__ = general_operator(arithmetic.remainder)
    __rmod__ = general_operator(arithmetic.remainder, reflected=True)
    __pow__ = general_operator(arithmetic.pow)
    __rpow__ = general_operator(arithmetic.pow, reflected=True)
    __lshift__ = general_operator(arithmetic.bitwise_left_shift)
    __rlshift__ = general_operator(arithmetic.bitwise_left_shift, reflected=True)
    __rshift__ = general_operator(arithmetic.bitwise_right_shift)
    __rrshift__ = general_operator(arithmetic.bitwise_right_shift, reflected=True)
    __xor__ = general_operator(arithmetic.bitwise_xor)
    __rxor__ = general_operator(arithmetic.bitwise_xor, reflected=True)
    __and__ = general_operator(arithmetic.bitwise_and)
    __rand__ = general_operator(arithmetic.bitwise_and, reflected=True)
    __or__ = general_operator(arithmetic.bitwise_or)
    __ror__ = general_operator(arithmetic.bitwise_or, reflected=True)
    __iadd__ = add_
    __isub__ = sub_
    __imul__ = mul_
    __itruediv__ = true_divide_
    __ifloordiv__ = floor_divide_
    __imod__ = remainder_
    __ipow__ = pow_
    __ilshift__ = bitwise_left_shift_
    __irshift__ = bitwise_right_shift_
    __ixor__ = bitwise_xor_
    __iand__ = bitwise_and_
    __ior__ = bitwise_or_
    __eq__ = general_operator(comparison.eq)  # type: ignore[assignment]
    __ne__ = general_operator(comparison.ne)  # type: ignore[assignment]
    __lt__ = general_operator(comparison.lt)
    __le__ = general_operator(comparison.le)
    __gt__ = general_operator(comparison.gt)
    __ge__ = general_operator(comparison.ge)
    __matmul__ = general_operator(products.matmul)
    __abs__ = pointwise.abs
    __neg__ = pointwise.neg
    __pos__ = pointwise.positive
    __invert__ = pointwise.bitwise_not
    __hash__ = object.__hash__
    __contains__ = comparison.contains
    __getitem__ = indexing.getitem
    __setitem__ = indexing.setitem
    __reversed__ = joining.reverse
    __array_wrap__ = interop.array_result
    __iter__ = indexing.iterate
    __repr__ = printing.describe
    __format__ = printing.formatted
    __bool__ = interop.to_bool
    __float__ = interop.to_float
    __int__ = interop.to_int
    __index__ = interop.to_index
    __array__ = interop.to_array
    __dlpack__ = interop.dlpack
    __dlpack_device__ = interop.dlpack_device
    __cuda_array_interface__ = property(interop.cuda_array_interface)
    __reduce_ex__ = interop.reduce
    __copy__ = interop.shallow_copy
    __deepcopy__ = interop.deep_copy

    if TYPE_CHECKING:
        T: Tensor
        mT: Tensor
        data: Tensor
        grad: Tensor | None
        grad_fn: Any
        is_leaf: builtins.bool
        requires_grad: builtins.bool
        retains_grad: builtins.bool

        def __new__(cls, *args: Any, device: Any = None) -> Self: ...

    else:
        T = property(views.reversed_dims)
        mT = property(views.matrix_transpose)
        data = property(views.detach, gradients.set_data)
        grad = property(gradients.get_grad, gradients.set_grad, gradients.set_grad)
        grad_fn = property(gradients.grad_fn)
        is_leaf = property(gradients.is_leaf)
        requires_grad = property(gradients.requires_grad, gradients.set_requires_grad)
        retains_grad = property(gradients.retains_grad)
        __new__ = creation.construct

    type = conversion.type_
    bool = conversion.converter(dtypes.bool)
    byte = conversion.converter(dtypes.uint8)
    char = conversion.converter(dtypes.int8)
    short = conversion.converter(dtypes.int16)
    int = conversion.converter(dtypes.int32)
    long = conversion.converter(dtypes.int64)
    half = conversion.converter(dtypes.float16)
    bfloat16 = conversion.converter(dtypes.bfloat16)
    float = conversion.converter(dtypes.float32)
    double = conversion.converter(dtypes.float64)


for _name, _member in vars(Methods).items():
    if (callable(_member) or isinstance(_member, property)) and not _name.startswith("__annotate"):
        setattr(Tensor, _name, _member)
