"""`range`. `iteration.each` makes a counted loop of one."""

from __future__ import annotations

from lanewise.compiler import ir
from lanewise.compiler.frontend.core import Context, Value, messages
from lanewise.compiler.frontend.core.dtypes import INT
from lanewise.compiler.frontend.core.int_ranges import INT64
from lanewise.compiler.frontend.core.numbers import Number, boolean, integer
from lanewise.compiler.frontend.core.protocol import implement
from lanewise.compiler.frontend.core.values import HostObject, Iterator, Range
from lanewise.compiler.frontend.operations import indexing, iteration
from lanewise.compiler.frontend.scalars import conversion
from lanewise.compiler.ir import ops


@implement
class _Range(Range):
    def python_type(self) -> type:
        return range

    def truth(self, cx: Context) -> ir.Value:
        return cx.b.ne(self.iterate(cx).length, 0)

    def compare(self, cx: Context, name: str, x: Value, y: Value) -> Value | None:
        if not (isinstance(x, Range) and isinstance(y, Range) and name in ("eq", "ne")):
            return None
        b, count = cx.b, count_of(cx, x)
        later = b.or_(b.eq(count, 1), b.eq(x.step, y.step))
        items = b.or_(b.eq(count, 0), b.and_(b.eq(x.start, y.start), later))
        return boolean(b.eq(b.and_(b.eq(count, count_of(cx, y)), items), name == "eq"))

    def contains(self, cx: Context, item: Value) -> ir.Value | None:
        if not (isinstance(item, Number) and item.kind in "iu"):
            return None
        b, start, stop = cx.b, self.start, self.stop
        is_int64, value = conversion.fits(cx, item, INT), conversion.cast(cx, item, INT).value
        up = b.and_(b.le(start, value), b.lt(value, stop))
        down = b.and_(b.lt(stop, value), b.le(value, start))
        is_falling = b.lt(self.step, 0)
        # Only a uint64 holds every distance between two int64s.
        distance = b.cast(b.select(is_falling, b.sub(start, value), b.sub(value, start)), ir.U64)
        on_step = b.eq(b.binary(ops.MOD, distance, b.cast(b.unary(ops.ABS, self.step), ir.U64)), 0)
        return b.and_(is_int64, b.and_(b.select(is_falling, down, up), on_step))

    def get_attribute(self, cx: Context, name: str) -> Value | None:
        return integer(getattr(self, name)) if name in ("start", "stop", "step") else None

    def get_item(self, cx: Context, key: Value) -> Value:
        index = indexing.checked_index(cx, key, integer(self.count(cx)), "range")
        return self.iterate(cx).item(index)

    def iterate(self, cx: Context) -> Iterator:
        b, length = cx.b, count_of(cx, self)
        if _may_be_too_long(cx, self):  # no loop gets that far
            length = b.select(b.lt(length, 0), INT64.high, length)
        return Iterator(length, lambda k: integer(b.add(self.start, b.mul(k, self.step))))

    def count(self, cx: Context) -> ir.Value:
        if _may_be_too_long(cx, self):
            problem = "{} is too long for an int64 to count"
            cx.check(cx.b.le(0, count_of(cx, self)), OverflowError, problem, self)
        return self.iterate(cx).length

    def to_host(self) -> HostObject:
        return messages.applied(range, *map(integer, self.split()))


def count_of(cx: Context, span: Range) -> ir.Value:
    """The low 64 bits of a range's length."""
    b, down = cx.b, cx.b.lt(span.step, 0)
    low, high = b.select(down, span.stop, span.start), b.select(down, span.start, span.stop)
    return indexing.steps_in(b, b.select(b.lt(low, high), b.sub(high, low), 0), span.step)


def _may_be_too_long(cx: Context, span: Range) -> bool:
    bounds = iteration.bounds_of(cx, span)
    return bounds.high - bounds.low > INT64.high
