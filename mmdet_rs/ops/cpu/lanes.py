"""Short vectors and raw pointers for Numba.

A sample is only 16 to a few hundred channels long. Left to itself, LLVM spends longer on overlap checks and
remainder loops than on such a row, and Numba has no bfloat16. So the kernels work on explicit vectors of
``WIDTH`` numbers, which LLVM maps to whatever registers the processor has.

A pointer to int16 stands for bfloat16: it is widened to float32 when read, and rounded when written.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 16
_INT32 = ir.IntType(32)
_FUSE = ("contract",)
OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": set(_FUSE)}
part = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True, **OPTIONS)  # a part of a kernel


class Lanes(types.Type):
    """``WIDTH`` floating-point numbers, held in registers."""

    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), WIDTH))


def _real(source: Any) -> types.Float:
    return types.float64 if source.dtype == types.float64 else types.float32


def _like(value: ir.Value, element: ir.Type) -> ir.Type:
    return ir.VectorType(element, WIDTH) if isinstance(value.type, ir.VectorType) else element


def _pick(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, lanes: list[int]) -> ir.Value:
    return builder.shuffle_vector(a, b, ir.VectorType(_INT32, len(lanes))(lanes))


def _splat(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    single = builder.insert_element(ir.VectorType(value.type, WIDTH)(None), value, _INT32(0))
    return _pick(builder, single, single, [0] * WIDTH)


def _widen(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    if value.type != _like(value, ir.IntType(16)):
        return value
    words = _like(value, _INT32)
    return builder.bitcast(builder.shl(builder.zext(value, words), words(16)), _like(value, ir.FloatType()))


def _narrow(builder: ir.IRBuilder, value: ir.Value, target: Any) -> ir.Value:
    if target.dtype != types.int16:
        return value
    # Adding half a step rounds to nearest. A NaN that came from bfloat16 or from arithmetic stays one.
    words = _like(value, _INT32)
    rounded = builder.add(builder.bitcast(value, words), words(0x8000))
    return builder.trunc(builder.lshr(rounded, words(16)), _like(value, ir.IntType(16)))


def _masked(builder: ir.IRBuilder, address: ir.Value, count: ir.Value, value: ir.Value, action: str) -> ir.Value:
    """LLVM's masked ``load`` or ``store`` of the first ``count`` lanes. A full constant mask costs nothing."""
    limit = _splat(builder, builder.trunc(count, _INT32))
    mask = builder.icmp_signed("<", limit.type(list(range(WIDTH))), limit)
    address = builder.bitcast(address, value.type.as_pointer())
    loading = action == "load"
    arguments = [address, _INT32(1), mask, value] if loading else [value, address, _INT32(1), mask]
    kind = ir.FunctionType(value.type if loading else ir.VoidType(), [item.type for item in arguments])
    name = f"llvm.masked.{action}.v{WIDTH}{value.type.element.intrinsic_name}.p0"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


@intrinsic
def advance(_: Any, pointer: Any, steps: Any) -> Any:
    """``pointer + steps``, as in C."""
    return pointer(pointer, types.intp), lambda context, builder, signature, args: builder.gep(args[0], [args[1]])


@intrinsic
def claim(_: Any, counter: Any) -> Any:
    """Add one to a counter that threads share, and return its old value."""

    def build(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return builder.atomic_rmw("add", args[0], ir.IntType(64)(1), "acq_rel")

    return types.int64(counter), build


@intrinsic
def peek(_: Any, counter: Any) -> Any:
    """A shared counter's value. Whatever a thread wrote before adding to it can be read afterwards."""
    return types.int64(counter), lambda context, builder, signature, args: builder.load_atomic(args[0], "acquire", 8)


@intrinsic(prefer_literal=True)
def scratch(_: Any, example: Any, size: Any) -> Any:
    """A constant number of values of ``example``'s type, on the stack."""

    def build(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return cgutils.alloca_once(builder, context.get_value_type(example), size.literal_value)

    return types.CPointer(example)(example, size), build


@intrinsic
def real(_: Any, source: Any, value: Any) -> Any:
    """``value`` in the type that ``source`` is read as. Numba would promote mixed arithmetic to float64."""
    return _real(source)(source, _real(source)), lambda context, builder, signature, args: args[1]


@intrinsic
def get(_: Any, source: Any, index: Any) -> Any:
    def build(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return _widen(builder, builder.load(builder.gep(args[0], [args[1]])))

    return _real(source)(source, types.intp), build


@intrinsic
def put(_: Any, target: Any, index: Any, value: Any) -> Any:
    def build(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        builder.store(_narrow(builder, args[2], target), builder.gep(args[0], [args[1]]))

    return types.void(target, types.intp, _real(target)), build


@intrinsic
def full(_: Any, source: Any, value: Any) -> Any:
    """``value`` in every lane, in the type that ``source`` is read as."""
    kind = _real(source)
    return Lanes(kind)(source, kind), lambda context, builder, signature, args: _splat(builder, args[1])


@intrinsic
def if_positive(_: Any, test: Any, then: Any, otherwise: Any) -> Any:
    """Lane by lane, ``then if test > 0 else otherwise``."""

    def build(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return builder.select(builder.fcmp_ordered(">", args[0], args[0].type(None)), args[1], args[2])

    return test(test, test, test), build


@intrinsic
def load(_: Any, source: Any, index: Any, count: Any) -> Any:
    """``count`` values from ``index`` on. The other lanes are zero, and their memory is not touched."""

    def build(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        blank = ir.VectorType(context.get_value_type(source.dtype), WIDTH)(None)
        return _widen(builder, _masked(builder, builder.gep(args[0], [args[1]]), args[2], blank, "load"))

    return Lanes(_real(source))(source, types.intp, types.intp), build


@intrinsic
def store(_: Any, target: Any, index: Any, count: Any, lanes: Any) -> Any:
    """Write the first ``count`` lanes from ``index`` on."""

    def build(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> None:
        _masked(builder, builder.gep(args[0], [args[1]]), args[2], _narrow(builder, args[3], target), "store")

    return types.void(target, types.intp, types.intp, lanes), build


@intrinsic
def totals(_: Any, four: Any) -> Any:
    """The sum of each of four vectors. Folding them together takes under half the steps of four separate sums."""
    result = types.UniTuple(four.dtype.dtype, 4)

    def build(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        def fold(a: ir.Value, b: ir.Value, run: int, size: int) -> ir.Value:
            """Halve each run of lanes among the first ``size`` of ``a`` and ``b``, by adding its two halves."""
            low = [lane for lane in range(size) if lane % run < run // 2]
            return builder.fadd(_pick(builder, a, b, low), _pick(builder, a, b, [lane + run // 2 for lane in low]))

        a, b, c, d = cgutils.unpack_tuple(builder, args[0])
        sums = fold(fold(a, b, WIDTH, 2 * WIDTH), fold(c, d, WIDTH, 2 * WIDTH), WIDTH // 2, 2 * WIDTH)
        while sums.type.count > 4:
            sums = fold(sums, sums, sums.type.count // 4, sums.type.count)
        return context.make_tuple(builder, result, [builder.extract_element(sums, _INT32(i)) for i in range(4)])

    return result(four), build


def _define(operation: Any, instruction: str) -> None:
    """Define ``lanes <operation> lanes`` and ``lanes <operation> number``."""

    @type_callable(operation)
    def infer(context: Any) -> Any:
        return lambda a, b: a if isinstance(a, Lanes) and b in (a, a.dtype) else None

    @lower_builtin(operation, Lanes, Lanes)
    @lower_builtin(operation, Lanes, types.Float)
    def build(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        a, b = args
        return getattr(builder, instruction)(a, b if b.type == a.type else _splat(builder, b), flags=_FUSE)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


@part
def sigmoid(source: Any, logits: Any) -> Any:
    """To within 1e-6, in ``source``'s type. The exponential is a series for its 32nd root, as libm's is scalar."""
    one, minus_one = full(source, 1), full(source, -1)
    t = logits * real(source, -1 / 32)
    t = if_positive(t - one, one, if_positive(minus_one - t, minus_one, t))
    power = full(source, 1 / 40320)
    for factorial in (5040, 720, 120, 24, 6, 2, 1, 1):
        power = power * t + real(source, 1 / factorial)
    for _ in range(5):
        power = power * power
    return one / (one + power)
