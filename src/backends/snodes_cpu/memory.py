"""Loads and stores for a whole vector of lanes.

Lanes with adjacent addresses use vector moves. Otherwise each lane moves its own values, up to four
at once, and shuffles turn those rows into columns. A lane that is not running is pointed at spare
memory, so nothing branches on a single lane.
"""

from collections.abc import Iterable, Sequence

from snodes.ir.nodes import PADDING, Op, alignment, is_true, root
from snodes.ir.types import DType, i32
from snodes_cpu.writer import Mask, Writer, scalar_type, suffix, vector_type

SPARE_BYTES = 4096
"""Of `@zeros`, and of a task's sink."""
LINE = 64
"""Of the cache, in bytes."""
_LANES_AHEAD = 256


def running(out: Writer, op: Op) -> Mask:
    """The lanes for which a memory operation happens."""
    return out.mask if is_true(op.args[1]) else out.both(out.mask, out.vector(op.args[1]))


def is_private(op: Op) -> bool:
    return root(op.args[0]).code == "scratch"


def _is_padded(op: Op) -> bool:
    """Whether a load may run a little past its values. A caller's own array has no such room."""
    start = root(op.args[0])
    return start.code == "scratch" or bool(start.parameter.is_padded)


def sink(out: Writer) -> str:
    return out.stack(f"[{SPARE_BYTES} x i8]", "sink")


def prefetch(out: Writer, address: str, nearest: bool = False, to_write: bool = False) -> None:
    """A line that another core has written comes twice, unless it is asked for `to_write`."""
    options = int(to_write), 3 if nearest else 2, 1
    out.intrinsic("prefetch.p0", "void", ("ptr", address), *(("i32", str(x)) for x in options))


def zero(out: Writer, start: str, size: int) -> None:
    out.intrinsic("memset.p0.i64", "void", ("ptr", start), ("i8", "0"), ("i64", str(size)), ("i1", "false"))


def moved(out: Writer, address: str, size: int) -> str:
    return out.pure(f"getelementptr i8, ptr {address}, i64 {size}") if size else address


def run_length(out: Writer, op: Op, dtype: DType) -> int:
    """How many lanes in a row have adjacent addresses: all, half, or else 0."""
    pattern = out.shapes.patterns.get(op.args[0])
    for length in (out.width, out.width // 2) if pattern else ():
        assert pattern is not None
        if all(
            x == pattern.offsets[n - n % length] + n % length * dtype.size
            for n, x in enumerate(pattern.offsets)
        ):
            return length
    return 0


def _runs(out: Writer, op: Op, length: int, offset: int, mask: Mask) -> list[tuple[range, str, Mask]]:
    """Each run's lanes, address and mask."""
    base, offsets = out.scalar(op.args[0]), out.shapes.patterns[op.args[0]].offsets
    runs = []
    for first in range(0, out.width, length):
        lanes = range(first, first + length)
        part = (
            mask if mask is None or length == out.width else out.shuffle(out.mask_type, mask, "poison", lanes)
        )
        runs.append((lanes, moved(out, base, offset + offsets[first]), part))
    return runs


def addresses_of(out: Writer, op: Op, offset: int, mask: Mask, spare: str) -> str:
    """A vector of the op's address plus `offset`, with `spare` for each lane that is not running."""
    kind, vector = f"<{out.width} x ptr>", out.vector(op.args[0])
    if offset:
        vector = out.pure(f"getelementptr i8, {kind} {vector}, i64 {offset}")
    if mask is None:
        return vector
    return out.pure(f"select {out.mask_type} {mask}, {kind} {vector}, {kind} {out.splat('ptr', spare)}")


def _lane_addresses(out: Writer, op: Op, mask: Mask, spare: str) -> list[str]:
    """Accesses within the spare memory's reach share their lanes' bases."""
    address, offset = op.args[0], op.access.offset
    pattern = out.shapes.patterns.get(address)
    if pattern and mask is None:
        return [moved(out, out.scalar(address), offset + n) for n in pattern.offsets]
    late = offset if 0 <= offset <= SPARE_BYTES - 16 else 0
    return [moved(out, at, late) for at in lanes_of(out, addresses_of(out, op, offset - late, mask, spare))]


def lanes_of(out: Writer, addresses: str) -> list[str]:
    return [out.pure(f"extractelement <{out.width} x ptr> {addresses}, i32 {n}") for n in range(out.width)]


def load_each(out: Writer, dtype: DType, addresses: Iterable[str], ordering: str = "") -> str:
    """A vector of one value from each lane's address. Scalar loads beat a Xeon's gather instruction."""
    element, kind, found = scalar_type(dtype), vector_type(dtype, out.width), "poison"
    load = f"load atomic {element}" if ordering else f"load {element}"
    for lane, address in enumerate(addresses):
        x = out.let(f"{load}, ptr {address} {ordering}, align {dtype.size}")
        found = out.let(f"insertelement {kind} {found}, {element} {x}, i32 {lane}")
    return found


def _transposed(out: Writer, kind: str, four: Sequence[str]) -> list[str]:
    """Transposes the 4x4 matrix in each half of four 8-vectors."""
    pairs = [(four[0], four[1]), (four[2], four[3])]
    low = [out.shuffle(kind, a, b, [0, 8, 1, 9, 4, 12, 5, 13]) for a, b in pairs]
    high = [out.shuffle(kind, a, b, [2, 10, 3, 11, 6, 14, 7, 15]) for a, b in pairs]
    picks = [0, 1, 8, 9, 4, 5, 12, 13], [2, 3, 10, 11, 6, 7, 14, 15]
    return [out.shuffle(kind, a, b, pick) for a, b in (low, high) for pick in picks]


def load(out: Writer, op: Op) -> list[str]:
    """One scalar or vector for each of the load's values."""
    dtype, access = op.type, op.access
    element = scalar_type(dtype)
    offsets = [access.offset + n * dtype.size for n in range(access.width)]
    if out.shapes.is_uniform(op):
        address = moved(out, out.scalar(op.args[0]), access.offset)
        if not is_true(op.args[1]):
            address = out.let(f"select i1 {out.scalar(op.args[1])}, ptr {address}, ptr @zeros")
        form = "load atomic {}, ptr {} acquire, align {}" if access.coherent else "load {}, ptr {}, align {}"
        return [
            out.let(form.format(element, moved(out, address, at - access.offset), dtype.size))
            for at in offsets
        ]
    mask = running(out, op)
    if length := run_length(out, op, dtype):
        if is_private(op) and is_true(op.args[1]) and length == out.width:
            mask = None  # Scratch memory has margins.
        return [_load_runs(out, dtype, _runs(out, op, length, at, mask)) for at in offsets]
    if out.shares_gathers and access.width == 1 and op.args[0] in out.shapes.varying:
        return [_call_gather(out, op, mask)]
    _prefetch_strided(out, op)
    return _gather(out, op, access.width, mask)


def _call_gather(out: Writer, op: Op, mask: Mask) -> str:
    """One function for all of a long task's loads, which would take long to compile one by one."""
    kind, pointers = vector_type(op.type, out.width), f"<{out.width} x ptr>"
    name, body = f"@gather_{suffix(op.type, out.width)}", Writer(out.shapes, out.width, {})
    body.do(f"ret {kind} {load_each(body, op.type, lanes_of(body, '%at'))}")
    out.declare(body.text(f"internal {kind} {name}({pointers} %at) noinline"))
    at = addresses_of(out, op, op.access.offset, mask, "@zeros")
    return out.let(f"call {kind} {name}({pointers} {at})")


def _prefetch_strided(out: Writer, op: Op) -> None:
    """The processor runs too little ahead of a loop over wide elements, most of all one with atomics."""
    if (pattern := out.shapes.patterns.get(op.args[0])) and not is_private(op):
        stride, start = pattern.offsets[1] - pattern.offsets[0], op.access.offset // LINE * LINE
        for at in pattern.offsets if stride >= LINE else ():
            address = moved(out, out.scalar(op.args[0]), start + at + _LANES_AHEAD * stride)
            if out.is_first(f"prefetch {address}"):
                prefetch(out, address, nearest=True)


def _indexed_addresses(out: Writer, op: Op, mask: Mask) -> list[str] | None:
    """In one array, 32-bit indices are cheaper than addresses. A resting lane reads its start."""
    address, offset = op.args[0], op.access.offset
    if address.code != "offset" or address in out.shapes.patterns or address.args[1].type is not i32:
        return None
    base, index = address.args
    room = (
        base.attr
        if base.code == "scratch"
        else PADDING - 16
        if base.code == "param" and _is_padded(op)
        else 0
    )
    if not 0 <= offset < room:
        return None
    kind, indices = vector_type(i32, out.width), out.vector(index)
    if mask is not None:
        indices = out.pure(f"select {out.mask_type} {mask}, {kind} {indices}, {kind} zeroinitializer")
    lanes = [out.pure(f"extractelement {kind} {indices}, i32 {n}") for n in range(out.width)]
    return [
        moved(out, out.pure(f"getelementptr [{address.attr} x i8], ptr {out.scalar(base)}, i32 {x}"), offset)
        for x in lanes
    ]


def _gather(out: Writer, op: Op, count: int, mask: Mask) -> list[str]:
    """`count` adjacent values for each lane."""
    dtype, kind = op.type, vector_type(op.type, out.width)
    indexed = _indexed_addresses(out, op, mask)
    addresses = indexed or _lane_addresses(out, op, mask, "@zeros")
    if count > 1 and dtype.size == 4:
        loaded = 4 if _is_padded(op) else count
        row_kind = vector_type(dtype, loaded)
        volatile = "volatile " * (loaded > count)  # Or LLVM narrows it to two loads and a shuffle.
        loads = [out.let(f"load {volatile}{row_kind}, ptr {address}, align 4") for address in addresses]
        picks = [half * loaded + min(n, loaded - 1) for half in range(2) for n in range(4)]
        columns = _transposed(
            out, kind, [out.shuffle(row_kind, loads[n], loads[n + 4], picks) for n in range(4)]
        )[:count]
    else:
        steps = range(0, count * dtype.size, dtype.size)
        columns = [load_each(out, dtype, [moved(out, at, step) for at in addresses]) for step in steps]
    if indexed and not is_true(op.args[1]):
        where = f"{out.mask_type} {out.vector(op.args[1])}"
        return [out.let(f"select {where}, {kind} {x}, {kind} zeroinitializer") for x in columns]
    return columns


def walks_a_run(out: Writer, op: Op, loop: Op) -> bool:
    """Whether each lane of a load in this loop's body steps through an unchanging array of its own."""
    address = op.args[0]
    if not (
        op.pure and op in out.shapes.varying and op.type.size == 4 and op.access.width == 1 and _is_padded(op)
    ):
        return False
    is_fixed = all(each.depth < loop.depth for each in (op.args[1], *address.args[:1]))
    return address.code == "offset" and address.args[1] is loop and address.attr == 4 and is_fixed


def load_ahead(out: Writer, op: Op, turn: str) -> str:
    """For a load that `walks_a_run`: every fourth turn of the loop fetches for the next three too."""
    kind = vector_type(op.type, out.width)
    waiting, phase = out.at_entry(f"alloca [4 x {kind}], align 64"), out.let(f"and i32 {turn}, 3")
    with out.when(out.let(f"icmp eq i32 {phase}, 0")):
        for n, column in enumerate(_gather(out, op, 4, running(out, op))):
            out.do(f"store {kind} {column}, ptr {out.let(f'getelementptr {kind}, ptr {waiting}, i32 {n}')}")
    return out.let(f"load {kind}, ptr {out.let(f'getelementptr {kind}, ptr {waiting}, i32 {phase}')}")


def rows(out: Writer, dtype: DType, columns: Sequence[str], padded: bool = False) -> tuple[str, list[str]]:
    """Each lane's values as one short vector, and its type. A `padded` row may have a spare fourth value."""
    kind, count = vector_type(dtype, out.width), len(columns)
    if count > 1 and dtype.size == 4:
        count = 4 if padded and count == 3 else count
        turned = _transposed(out, kind, [*columns, "zeroinitializer", "zeroinitializer"][:4])
        halves = [(turned[lane % 4], lane // 4 * 4) for lane in range(out.width)]
        return vector_type(dtype, count), [
            out.shuffle(kind, x, "poison", range(at, at + count)) for x, at in halves
        ]
    row_kind, element, found = vector_type(dtype, count), scalar_type(dtype), ["poison"] * out.width
    for lane in range(out.width):
        for n, column in enumerate(columns):
            x = out.let(f"extractelement {kind} {column}, i32 {lane}")
            found[lane] = out.let(f"insertelement {row_kind} {found[lane]}, {element} {x}, i32 {n}")
    return row_kind, found


def _load_runs(out: Writer, dtype: DType, runs: list[tuple[range, str, Mask]]) -> str:
    length = len(runs[0][0])
    kind, parts = vector_type(dtype, length), []
    for _, address, mask in runs:
        if mask is None:
            parts.append(out.let(f"load {kind}, ptr {address}, align {dtype.size}"))
        else:
            operands = (
                ("ptr", address),
                ("i32", str(dtype.size)),
                (f"<{length} x i1>", mask),
                (kind, "zeroinitializer"),
            )
            parts.append(out.intrinsic(f"masked.load.{suffix(dtype, length)}.p0", kind, *operands))
    return parts[0] if len(parts) == 1 else out.shuffle(kind, parts[0], parts[1], range(out.width))


def store(out: Writer, op: Op, adding: bool = False) -> None:
    """With `adding`, adds to memory that no other thread uses. Lanes go in order, so they may collide."""
    values, dtype = op.args[2:], op.args[2].type
    element, kind = scalar_type(dtype), vector_type(dtype, out.width)

    def put(kind: str, x: str, address: str) -> None:
        if adding:
            old = out.let(f"load {kind}, ptr {address}, align {dtype.size}")
            x = out.let(f"{'fadd' if dtype.is_float else 'add'} {kind} {old}, {x}")
        out.do(f"store {kind} {x}, ptr {address}, align {dtype.size}")

    if out.width == 1 or (not adding and all(map(out.shapes.is_uniform, op.args))):
        with out.when(out.scalar(op.args[1])):
            for n, each in enumerate(values):
                put(
                    element,
                    out.scalar(each),
                    moved(out, out.scalar(op.args[0]), op.access.offset + n * dtype.size),
                )
        return
    mask, vectors = running(out, op), [out.vector(x) for x in values]
    if (length := run_length(out, op, dtype)) and not (adding and length < out.width):
        for n, vector in enumerate(vectors):
            if adding and mask:  # Scratch memory has margins, and this zero changes nothing.
                vector = out.let(f"select {out.mask_type} {mask}, {kind} {vector}, {kind} zeroinitializer")
            for lanes, address, part in _runs(
                out, op, length, op.access.offset + n * dtype.size, None if adding else mask
            ):
                run_kind = vector_type(dtype, length)
                x = vector if length == out.width else out.shuffle(kind, vector, "poison", lanes)
                if part is None:
                    put(run_kind, x, address)
                    continue
                with out.when(out.all(mask)):  # A masked store is many times slower on some cores.
                    put(run_kind, x, address)
                with out.when(out.let(f"xor i1 {out.all(mask)}, true")):
                    operands = (
                        (run_kind, x),
                        ("ptr", address),
                        ("i32", str(dtype.size)),
                        (f"<{length} x i1>", part),
                    )
                    out.intrinsic(f"masked.store.{suffix(dtype, length)}.p0", "void", *operands)
        return
    padded = (
        adding and alignment(op.args[0], op.access.offset) == 16
    )  # Adding zero to a neighbour changes nothing.
    row_kind, found = rows(out, dtype, vectors, padded)
    for row, address in zip(found, _lane_addresses(out, op, mask, sink(out)), strict=True):
        put(row_kind, row, address)
