"""Explicit vector code for Numba, written as ordinary Python.

A function marked `@emitted` runs once, while Numba compiles its caller. Its arguments are `Value`s,
and arithmetic on them emits LLVM instructions. So Python's own loops and lists unroll completely,
while `loop`, `when` and `cases` become loops and branches in the machine code.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import reduce
from operator import or_
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from resnetkit.kernels.processor import FEATURES, LANES

INTEGER, INDEX, FLOAT = ir.IntType(64), ir.IntType(32), ir.FloatType()
VECTOR = ir.VectorType(FLOAT, LANES)
DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
BYTES = ir.VectorType(ir.IntType(8), LANES)
WORDS, HALVES = ir.VectorType(INDEX, LANES), ir.VectorType(ir.IntType(16), 2 * LANES)
QUAD = 4  # Every processor shuffles fastest within groups of four floats.
# A float between 2**23 and 2**24 is a whole number. Added to this one, a value is rounded into the low bits.
ROUNDER = 1.5 * 2**23

# Numba compiles under one global lock, so one builder is current at a time.
builder: Any = None


def _arithmetic(name: str, swapped: bool = False) -> Callable[[Value, Any], Value]:
    def apply(self: Value, other: Any) -> Value:
        operands = (self.like(other), self.ir) if swapped else (self.ir, self.like(other))
        if isinstance(self.ir.type, ir.VectorType):
            return Value(getattr(builder, f"f{name}")(*operands, flags=["contract"]))
        return Value(getattr(builder, name)(*operands))

    return apply


def _comparison(sign: str) -> Callable[[Value, Any], Value]:
    def apply(self: Value, other: Any) -> Value:
        compare = builder.fcmp_ordered if isinstance(self.ir.type, ir.VectorType) else builder.icmp_signed
        return Value(compare(sign, self.ir, self.like(other)))

    return apply


class Value:
    """An integer, a vector of floats or a condition, as it will be when the kernel runs."""

    def __init__(self, value: ir.Value) -> None:
        self.ir = value

    def like(self, other: Any) -> ir.Value:
        return other.ir if isinstance(other, Value) else ir.Constant(self.ir.type, other)

    __add__ = __radd__ = _arithmetic("add")
    __mul__ = __rmul__ = _arithmetic("mul")
    __sub__, __rsub__ = _arithmetic("sub"), _arithmetic("sub", swapped=True)
    __truediv__ = _arithmetic("div")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __rshift__ = _arithmetic("ashr")
    equals = _comparison("==")

    def __and__(self, other: Any) -> Value:
        return Value(builder.and_(self.ir, self.like(other)))

    def __or__(self, other: Value) -> Value:
        return Value(builder.or_(self.ir, other.ir))

    def __invert__(self) -> Value:
        return Value(builder.not_(self.ir))


def constant(number: float, kind: ir.Type = VECTOR) -> Value:
    return Value(ir.Constant(kind, number))


def select(condition: Value, chosen: Value, otherwise: Any) -> Value:
    return Value(builder.select(condition.ir, chosen.ir, chosen.like(otherwise)))


def masked(vector: Value, condition: Value) -> Value:
    """The vector where a condition on integers holds, else zeros, without a branch."""
    mask = _splat(builder.bitcast(builder.sext(condition.ir, INDEX), FLOAT))
    kept = builder.and_(builder.bitcast(vector.ir, WORDS), builder.bitcast(mask.ir, WORDS))
    return Value(builder.bitcast(kept, VECTOR))


def multiply_add(a: Value, b: Value, c: Value) -> Value:
    """a * b + c, rounded the same way wherever it stands."""
    return Value(_call(f"llvm.fmuladd.v{LANES}f32", VECTOR, a.ir, b.ir, c.ir))


def square_root(vector: Value) -> Value:
    return Value(_call(f"llvm.sqrt.v{LANES}f32", VECTOR, vector.ir))


def power_of_two(whole: Value) -> Value:
    """For whole numbers from -126 to 127."""
    exponent = builder.bitcast((whole + (ROUNDER + 127)).ir, WORDS)
    return Value(builder.bitcast(builder.shl(exponent, WORDS(23)), VECTOR))


def quad_sums(vectors: Sequence[Value]) -> Value:
    """The sums over all lanes of four vectors, side by side in every quad."""
    first, second, third, fourth = map(Value, _transpose_quads([vector.ir for vector in vectors]))
    sums = (first + second) + (third + fourth)
    for apart in (QUAD << bit for bit in range((LANES // QUAD).bit_length() - 1)):
        sums += Value(_shuffle(sums.ir, sums.ir, [lane ^ apart for lane in range(LANES)]))
    return sums


def from_quads(vector: Value) -> list[Value]:
    """Each of the four numbers that every quad holds, in all lanes."""
    picks = ([lane - lane % QUAD + n for lane in range(LANES)] for n in range(QUAD))
    return [Value(_shuffle(vector.ir, vector.ir, each)) for each in picks]


def any_lane(*conditions: Value) -> Value:
    bits = builder.bitcast(reduce(or_, conditions).ir, ir.IntType(LANES))
    return Value(builder.icmp_unsigned("!=", bits, bits.type(0)))


def first_lanes(vector: Value, count: Value) -> Value:
    """The vector with zeros from lane `count` on."""
    return select(Value(VECTOR([float(lane) for lane in range(LANES)])) < as_floats(count), vector, 0.0)


def low_halves(first: Value, second: Value, interleaved: bool) -> Value:
    """The low 16 bits of each lane of two vectors, in turns or one vector after the other."""
    picks = range(0, 4 * LANES, 2)
    order = [pick for pair in zip(picks[:LANES], picks[LANES:], strict=True) for pick in pair]
    low, high = (builder.bitcast(each.ir, HALVES) for each in (first, second))
    return Value(builder.bitcast(_shuffle(low, high, order if interleaved else picks), VECTOR))


def multiply_add_pairs(a: Value, b: Value, c: Value) -> Value:
    """For each lane, the int32 in c plus the two products of the int16 pairs in a and b. x86-64 only."""
    wide = LANES == 16 and "avx512bw" in FEATURES
    name, lanes = ("llvm.x86.avx512.pmaddw.d.512", 16) if wide else ("llvm.x86.avx2.pmadd.wd", 8)
    factors, parts = [builder.bitcast(each.ir, HALVES) for each in (a, b)], []
    for start in range(0, 2 * LANES, 2 * lanes):
        pieces = (_shuffle(each, each, range(start, start + 2 * lanes)) for each in factors)
        parts.append(_call(name, ir.VectorType(INDEX, lanes), *pieces))
    return Value(builder.add(c.ir, _shuffle(parts[0], parts[-1], range(LANES))))


def from_words(vector: Value) -> Value:
    return Value(builder.sitofp(vector.ir, VECTOR))


def widen(vector: Value) -> Value:
    return Value(builder.fpext(vector.ir, DOUBLES))


def as_floats(number: Value) -> Value:
    convert = builder.sitofp if number.ir.type == INTEGER else builder.fptrunc
    return _splat(convert(number.ir, FLOAT))


def _splat(scalar: ir.Value) -> Value:
    first = builder.insert_element(VECTOR(None), scalar, INDEX(0))
    return Value(builder.shuffle_vector(first, first, ir.VectorType(INDEX, LANES)(None)))


def _shuffle(first: ir.Value, second: ir.Value, picks: Sequence[int]) -> ir.Value:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(INDEX, len(picks)), list(picks)))


def _transpose_quads(vectors: list[ir.Value]) -> list[ir.Value]:
    """Transpose each 4x4 square of four vectors."""
    for pattern in (0, LANES, 1, LANES + 1), (0, 1, LANES, LANES + 1):
        halves = [[quad + half + n for quad in range(0, LANES, QUAD) for n in pattern] for half in (0, 2)]
        made = [[_shuffle(a, b, picks) for picks in halves] for a, b in (vectors[:2], vectors[2:])]
        vectors = [made[0][0], made[1][0], made[0][1], made[1][1]]
    return [vectors[n] for n in (0, 2, 1, 3)]


def _call(name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _opaque(pointer: ir.Value) -> ir.Value:
    """The same pointer, through an empty instruction that the optimiser cannot see into."""
    result = builder.asm(ir.FunctionType(pointer.type, [pointer.type]), "", "=r,0", [pointer], False)
    for attribute in "readnone", "nounwind":
        result.attributes.add(attribute)
    return result


class Memory:
    """The floats from an address on. `memory[i]` is the vector that starts at float `i`.

    In a loop, let the address vary and keep the indices fixed. The address is hidden from LLVM,
    which would otherwise give each index a counter of its own, and run out of registers.
    """

    def __init__(self, address: Any, kind: ir.VectorType = VECTOR) -> None:
        if isinstance(address, Value):
            address = builder.inttoptr((address * 4).ir, kind.element.as_pointer())
        self.start, self.kind = _opaque(address), kind

    def _element(self, index: Any) -> ir.Value:
        return builder.gep(self.start, [index.ir if isinstance(index, Value) else INTEGER(index)])

    def at(self, index: Any) -> Memory:
        return Memory(self._element(index), self.kind)

    def __getitem__(self, index: Any) -> Value:
        vector = builder.load(builder.bitcast(self._element(index), self.kind.as_pointer()), align=1)
        return Value(builder.uitofp(vector, VECTOR) if self.kind is BYTES else vector)

    def __setitem__(self, index: Any, value: Value) -> None:
        vector = builder.fptoui(value.ir, BYTES) if self.kind is BYTES else value.ir
        builder.store(vector, builder.bitcast(self._element(index), self.kind.as_pointer()), align=1)

    def broadcast(self, index: Any) -> Value:
        return _splat(builder.load(self._element(index)))

    def integer(self, index: Any) -> Value:
        return Value(builder.load(builder.bitcast(self._element(index), INTEGER.as_pointer())))

    def gather(self, indices: list[Value]) -> Value:
        vector = VECTOR(None)
        for lane, index in enumerate(indices):
            vector = builder.insert_element(vector, builder.load(self._element(index)), INDEX(lane))
        return Value(vector)

    def scatter(self, indices: list[Value], vector: Value) -> None:
        """Where indices repeat, the lowest lane wins."""
        for lane, index in reversed(list(enumerate(indices))):
            builder.store(builder.extract_element(vector.ir, INDEX(lane)), self._element(index))

    def _quad(self, index: Value) -> ir.Value:
        return builder.bitcast(self._element(index), ir.VectorType(FLOAT, QUAD).as_pointer())

    def gather_columns(self, indices: list[Value]) -> list[Value]:
        """`gather` at the indices, and at the three floats after each, for about the cost of one."""
        rows = []
        for row in range(QUAD):
            parts = [builder.load(self._quad(index), align=1) for index in indices[row::QUAD]]
            while len(parts) > 1:
                both = range(2 * parts[0].type.count)
                parts = [_shuffle(a, b, both) for a, b in zip(parts[::2], parts[1::2], strict=True)]
            rows.append(parts[0])
        return list(map(Value, _transpose_quads(rows)))

    def scatter_columns(self, indices: list[Value], columns: list[Value]) -> None:
        rows = _transpose_quads([column.ir for column in columns])
        for lane, index in reversed(list(enumerate(indices))):
            row, first = rows[lane % QUAD], lane - lane % QUAD
            builder.store(_shuffle(row, row, range(first, first + QUAD)), self._quad(index), align=1)

    def prefetch(self, index: Any, level: int = 1) -> None:
        """Start loading a line into the cache of that level. Any address is allowed."""
        line = builder.bitcast(self._element(index), cgutils.voidptr_t)
        _call("llvm.prefetch.p0", ir.VoidType(), line, INDEX(0), INDEX(4 - level), INDEX(1))


class Variable:
    """A value that changes inside a loop or a branch. LLVM keeps it in a register."""

    def __init__(self, initial: Value) -> None:
        self.slot = cgutils.alloca_once(builder, initial.ir.type)
        self.value = initial

    @property
    def value(self) -> Value:
        return Value(builder.load(self.slot))

    @value.setter
    def value(self, value: Value) -> None:
        builder.store(value.ir, self.slot)


def loop(stop: Value, step: int = 1, unroll: int = 1) -> Iterator[Value]:
    """LLVM's own unrolling would only add set-up to loops this short, so it is told how far to go."""
    with cgutils.for_range_slice(builder, INTEGER(0), stop.ir, INTEGER(step)) as (index, _):
        yield Value(index)
        body = builder.block
    module = builder.module
    hint = module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.count"), INDEX(unroll)])
    node = ir.MDValue(module, [], name=str(len(module.metadata)))
    node.operands = node, hint
    body.terminator.set_metadata("llvm.loop", node)


def walk(count: Value, *paths: tuple[Value, Any], unroll: int = 1) -> Iterator[list[Memory]]:
    """Loop along paths, each an address and the floats by which it moves on."""
    cursors = [Variable(Value(Memory(address).start)) for address, _ in paths]
    for _ in loop(count, unroll=unroll):
        memories = [Memory(cursor.value.ir) for cursor in cursors]
        yield memories
        for cursor, memory, (_, step) in zip(cursors, memories, paths, strict=True):
            cursor.value = Value(memory._element(step))


def when(condition: Value) -> AbstractContextManager[None]:
    return builder.if_then(condition.ir)


def cases(condition: Value) -> Iterator[bool]:
    """Emit the body twice, for when the condition holds and for when it does not."""
    with builder.if_else(condition.ir) as branches:
        for holds, branch in zip((True, False), branches, strict=True):
            with branch:
                yield holds


def emitted(function: Callable[..., None]) -> Any:
    """Make `function` callable from Numba, with integers and named tuples of numbers."""

    def as_values(context: Any, kind: types.Type, value: ir.Value) -> Any:
        if isinstance(kind, types.BaseNamedTuple):
            return kind.instance_class(*map(Value, cgutils.unpack_tuple(builder, value)))
        return Value(context.cast(builder, value, kind, types.intp))

    def emit(context: Any, current: Any, signature: Any, arguments: Any) -> None:
        global builder
        builder = current
        function(*(as_values(context, *pair) for pair in zip(signature.args, arguments, strict=True)))

    def signature_of(_: Any, *kinds: types.Type) -> tuple[Any, Any]:
        return types.void(*kinds), emit

    parameters = inspect.signature(function).parameters.values()
    context = inspect.Parameter("context", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    signature_of.__signature__ = inspect.Signature([context, *parameters])  # type: ignore[attr-defined]
    signature_of.__name__ = function.__name__
    return intrinsic(signature_of)


def emitted_for_each(choices: Sequence[int], make: Callable[[int], Callable[..., None]]) -> Any:
    """All of the functions `make(choice)` as one, which takes the choice before their arguments."""

    def choose(choice: Value, *arguments: Any) -> None:
        for each in choices:
            with when(choice.equals(each)):
                make(each)(*arguments)

    first = inspect.Parameter("choice", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    others = inspect.signature(make(choices[0])).parameters.values()
    choose.__signature__ = inspect.Signature([first, *others])  # type: ignore[attr-defined]
    return emitted(choose)


@emitted
def call_address(function: Value, first: Value, second: Value) -> None:
    kind = ir.FunctionType(ir.VoidType(), [INTEGER, INTEGER])
    builder.call(builder.inttoptr(function.ir, kind.as_pointer()), [first.ir, second.ir])


def _pointer(element: types.Type) -> Any:
    @intrinsic
    def pointer(_: Any, address: types.Type) -> tuple[Any, Any]:
        def emit(context: Any, current: Any, signature: Any, arguments: Any) -> ir.Value:
            kind = context.get_value_type(signature.return_type)
            return current.inttoptr(current.mul(arguments[0], INTEGER(4)), kind)

        return types.CPointer(element)(types.intp), emit

    return pointer


# For scalar code in Numba: `floats(address)[i]`.
floats, doubles, integers = _pointer(types.float32), _pointer(types.float64), _pointer(types.int64)
