"""Loads and stores for a whole vector of lanes.

Lanes with adjacent addresses use vector moves. Otherwise each lane moves its own values, up to four
at once, and shuffles turn those rows into columns. A lane that is not running is pointed at spare
memory, so nothing branches on a single lane.
"""

from collections.abc import Sequence

from snodes.ir.nodes import Op, alignment, is_true, root
from snodes.ir.types import DType
from snodes_cpu.writer import Mask, Writer, scalar_type, suffix, vector_type

SPARE_BYTES = 4096
"""Of `@zeros`, and of a task's sink."""


def running(out: Writer, op: Op) -> Mask:
    """The lanes for which a memory operation happens."""
    return out.mask if is_true(op.args[1]) else out.both(out.mask, out.vector(op.args[1]))


def is_private(op: Op) -> bool:
    return root(op.args[0]).code == "scratch"


def moved(out: Writer, address: str, size: int) -> str:
    return out.pure(f"getelementptr i8, ptr {address}, i64 {size}") if size else address


def _run_length(out: Writer, op: Op, dtype: DType) -> int:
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


def _lane_addresses(out: Writer, op: Op, mask: Mask, spare: str) -> list[str]:
    address, offset, kind = op.args[0], op.attr.offset, f"<{out.width} x ptr>"
    pattern = out.shapes.patterns.get(address)
    if pattern and mask is None:
        return [moved(out, out.scalar(address), offset + n) for n in pattern.offsets]
    vector = out.vector(address)
    if (
        not 0 <= offset <= SPARE_BYTES - 16
    ):  # Accesses within the spare memory's reach share their lanes' bases.
        vector, offset = out.pure(f"getelementptr i8, {kind} {vector}, i64 {offset}"), 0
    if mask is not None:
        vector = out.pure(f"select {out.mask_type} {mask}, {kind} {vector}, {kind} {out.splat('ptr', spare)}")
    return [
        moved(out, out.pure(f"extractelement {kind} {vector}, i32 {n}"), offset) for n in range(out.width)
    ]


def _transposed(out: Writer, kind: str, four: Sequence[str]) -> list[str]:
    """Transposes the 4x4 matrix in each half of four 8-vectors."""
    pairs = [(four[0], four[1]), (four[2], four[3])]
    low = [out.shuffle(kind, a, b, [0, 8, 1, 9, 4, 12, 5, 13]) for a, b in pairs]
    high = [out.shuffle(kind, a, b, [2, 10, 3, 11, 6, 14, 7, 15]) for a, b in pairs]
    picks = [0, 1, 8, 9, 4, 5, 12, 13], [2, 3, 10, 11, 6, 7, 14, 15]
    return [out.shuffle(kind, a, b, pick) for a, b in (low, high) for pick in picks]


def load(out: Writer, op: Op) -> list[str]:
    """One scalar or vector for each of the load's values."""
    dtype, access = op.type, op.attr
    element, kind = scalar_type(dtype), vector_type(dtype, out.width)
    offsets = [access.offset + n * dtype.size for n in range(access.width)]
    if out.shapes.is_uniform(op):
        address = moved(out, out.scalar(op.args[0]), access.offset)
        if not is_true(op.args[1]):
            address = out.let(f"select i1 {out.scalar(op.args[1])}, ptr {address}, ptr @zeros")
        form = (
            "load atomic {}, ptr {} monotonic, align {}" if access.coherent else "load {}, ptr {}, align {}"
        )
        return [
            out.let(form.format(element, moved(out, address, at - access.offset), dtype.size))
            for at in offsets
        ]
    mask = running(out, op)
    if length := _run_length(out, op, dtype):
        if is_private(op) and is_true(op.args[1]) and length == out.width:
            mask = None  # Scratch memory has margins.
        return [_load_runs(out, dtype, _runs(out, op, length, at, mask)) for at in offsets]
    if access.width > 1 and dtype.size == 4:
        count = 4 if alignment(op.args[0], access.offset) == 16 and is_private(op) else access.width
        rows = [
            out.let(f"load {vector_type(dtype, count)}, ptr {address}, align 4")
            for address in _lane_addresses(out, op, mask, "@zeros")
        ]
        picks = [half * count + min(n, count - 1) for half in range(2) for n in range(4)]
        joined = [out.shuffle(vector_type(dtype, count), rows[n], rows[n + 4], picks) for n in range(4)]
        return _transposed(out, kind, joined)[: access.width]
    pointers = f"<{out.width} x ptr>"
    return [
        out.intrinsic(
            f"masked.gather.{suffix(dtype, out.width)}.v{out.width}p0",
            kind,
            (pointers, out.let(f"getelementptr i8, {pointers} {out.vector(op.args[0])}, i64 {at}")),
            ("i32", str(dtype.size)),
            (out.mask_type, out.spelt(mask)),
            (kind, "zeroinitializer"),
        )
        for at in offsets
    ]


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
            for n, x in enumerate(values):
                put(
                    element,
                    out.scalar(x),
                    moved(out, out.scalar(op.args[0]), op.attr.offset + n * dtype.size),
                )
        return
    mask, vectors = running(out, op), [out.vector(x) for x in values]
    if (length := _run_length(out, op, dtype)) and not (adding and length < out.width):
        for n, vector in enumerate(vectors):
            if adding and mask:  # Scratch memory has margins, and this zero changes nothing.
                vector = out.let(f"select {out.mask_type} {mask}, {kind} {vector}, {kind} zeroinitializer")
            for lanes, address, part in _runs(
                out, op, length, op.attr.offset + n * dtype.size, None if adding else mask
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
    addresses = _lane_addresses(out, op, mask, out.stack(f"[{SPARE_BYTES} x i8]", "sink"))
    if len(values) > 1 and dtype.size == 4:
        rows = _transposed(out, kind, [*vectors, "poison", "poison"][:4])
        for lane, address in enumerate(addresses):
            row = out.shuffle(
                kind, rows[lane % 4], "poison", range(lane // 4 * 4, lane // 4 * 4 + len(values))
            )
            put(vector_type(dtype, len(values)), row, address)
        return
    for lane, address in enumerate(addresses):
        for n, vector in enumerate(vectors):
            put(
                element,
                out.let(f"extractelement {kind} {vector}, i32 {lane}"),
                moved(out, address, n * dtype.size),
            )
