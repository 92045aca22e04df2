"""Loads, stores and atomics on global, shared and private memory. Each takes effect at once."""

import operator
import re

import numpy as np

from amd.wave import (
    LANE_NUMBERS,
    LANES,
    SHARED_BASE,
    SPARE,
    Fault,
    Register,
    register,
    scalar_reader,
    vector_reader,
    vector_writer,
)

_CACHING = ("glc", "slc", "sc0", "sc1", "nt", "dlc", "th", "scope")
_FENCES = {
    f"buffer_{name}" for name in ("wbl2", "inv", "invl2", "wbinvl1", "wbinvl1_vol", "gl0_inv", "gl1_inv")
}
_FENCES |= {"global_inv", "global_wb"}
"""They write caches back or empty them, and there are none here."""
_SIZES = {"byte": 1, "short": 2, "dword": 4} | {f"dwordx{n}": 4 * n for n in (2, 3, 4, 8, 16)}
_SIZES |= {f"{letter}{8 * n}": n for letter in "bui" for n in (1, 2, 4, 8, 12, 16)}
ATOMICS = {
    "add": ("u", operator.add),
    "sub": ("u", operator.sub),
    "and": ("u", operator.and_),
    "or": ("u", operator.or_),
    "xor": ("u", operator.xor),
    "smin": ("i", np.minimum),
    "smax": ("i", np.maximum),
    "umin": ("u", np.minimum),
    "umax": ("u", np.maximum),
    "min": ("f", np.fmin),
    "max": ("f", np.fmax),
    "swap": ("u", lambda _, new: new),
    "cmpswap": ("u", lambda old, new, expected: new if old == expected else old),
}


class Space:
    """Bytes that start at `base`. `edges` holds the start and the end of each allocation, in order."""

    def __init__(self, name, data, base=0, edges=None):
        self.name, self.data, self.base = name, data, base
        self.edges = np.array([base, base + len(data)]) if edges is None else edges

    def positions(self, addresses, size):
        """A row of indices into `data` for each address."""
        addresses = addresses.astype(np.int64)
        first, last = (np.searchsorted(self.edges, x, "right") for x in (addresses, addresses + (size - 1)))
        if (outside := (first != last) | (first % 2 == 0)).any():
            raise Fault(
                f"{size} bytes at {addresses[outside][0]:#x} are outside any allocation of {self.name} memory"
            )
        return (addresses - self.base)[:, None] + np.arange(size)

    def read(self, addresses, size):
        return self.data[self.positions(addresses, size)]


def _read(wave, space, addresses, size):
    """Each lane of a flat load reads shared or global memory, as its address says."""
    found, is_shared = np.empty((len(addresses), size), np.uint8), addresses >= SHARED_BASE
    if not is_shared.any():
        return space.read(addresses, size)
    found[is_shared] = wave.shared.read(addresses[is_shared] - SHARED_BASE, size)
    found[~is_shared] = space.read(addresses[~is_shared], size)
    return found


def _sum(*readers):
    return lambda wave: (
        sum(np.asarray(read(wave)).astype(np.int64) for read in readers) + np.zeros(LANES, np.int64)
    )


def _addressing(family, texts, offset):
    """A function from a wave to a space, and an address for each lane."""
    parts = [lambda _: offset]
    if family == "buffer":  # Only ever the stack, whose pointer counts bytes of the whole wave.
        texts, stack = texts[:1], scalar_reader(texts[2], "u32")
        parts.append(lambda wave: stack(wave) // LANES)
    parts += [vector_reader(text, f"u{32 * register(text).words}") for text in texts if text != "off"]
    total = _sum(*parts)
    if family == "ds":
        return lambda wave: (wave.shared, total(wave) % 2**32)
    if family in ("global", "flat"):
        return lambda wave: (wave.memory, total(wave))

    def private(wave):
        size = wave.private.shape[1]
        if ((at := total(wave) % 2**32)[wave.active] >= size).any():
            raise Fault("an access is outside the lane's private memory")
        return Space("private", wave.private.reshape(-1)), LANE_NUMBERS * size + at

    return private


def _bytes_of(wave, named):
    return np.ascontiguousarray(wave.v[named.first : named.first + named.words, wave.active].T).view(np.uint8)


def _load(named, size, signed, *places, half=""):
    """A load of half a register keeps the other half."""
    shift = 16 * half.endswith("hi")

    def run(wave):
        spots = [place(wave) for place in places]
        found = np.hstack([_read(wave, space, at[wave.active], size) for space, at in spots])
        words = found.view(f"{'i' if signed else 'u'}{min(size, 4)}").astype(np.uint32)
        if half:
            words = (words & 0xFFFF) << shift | (wave.v[named.first, wave.active] & 0xFFFF0000 >> shift)[
                :, None
            ]
        wave.v[named.first : named.first + named.words, wave.active] = words.T

    return run


def _store(size, skipped, *pairs):
    def run(wave):
        for named, place in pairs:
            space, at = place(wave)
            space.data[space.positions(at[wave.active], size)] = _bytes_of(wave, named)[
                :, skipped : skipped + size
            ]

    return run


def _atomic(function, kind, size, named, place, result):
    write, dtype = result and vector_writer(result, f"b{8 * size}"), np.dtype(f"{kind}{size}")

    def run(wave):
        space, at = place(wave)
        if (at[wave.active] % size).any():
            raise Fault("an atomic is not aligned")
        starts, old = space.positions(at[wave.active], size)[:, 0] // size, np.zeros(LANES, dtype)
        words = space.data[: len(space.data) // size * size].view(dtype)
        for lane, start, given in zip(
            np.flatnonzero(wave.active), starts, _bytes_of(wave, named).view(dtype), strict=True
        ):
            old[lane] = words[start]
            words[start] = function(old[lane], *given)
        if write:
            write(wave, old.view(f"u{size}"))

    return run


def _scalar_load(instruction, size):
    destination, base, more = instruction.operands
    signed = "_sbyte" in instruction.name or "_sshort" in instruction.name
    start, further = scalar_reader(base, "u64"), scalar_reader(more, "u32" if register(more) else "i32")
    first, offset = register(destination).first, int(instruction.options.get("offset", "0"), 0)

    def run(wave):
        found = wave.memory.read(np.array([start(wave) + further(wave) + offset & -min(size, 4)]), size)[0]
        words = found.view(f"{'i' if signed else 'u'}{min(size, 4)}").astype(np.uint32)
        wave.s[first : first + len(words)] = words.tolist()

    return run


def _compare_and_store(size, operands, offset):
    """Unlike a global one, it has the new and the expected value in registers that need not adjoin."""
    result, address, new, expected = operands
    place, pair = _addressing("ds", [address], offset), Register(True, SPARE, size // 2)
    rows = [register(text).first + n for text in (new, expected) for n in range(size // 4)]
    swap = _atomic(ATOMICS["cmpswap"][1], "u", size, pair, place, result)

    def run(wave):
        wave.v[SPARE : SPARE + len(rows)] = wave.v[rows]
        swap(wave)

    return run


def _permute(result, address, data, offset):
    """Each lane reads the lane that its address names, and gets zero if that one rests."""
    write, at, read = vector_writer(result, "b32"), vector_reader(address, "b32"), vector_reader(data, "b32")
    return lambda wave: write(wave, (read(wave) * wave.active)[(at(wave) + offset) // 4 % wave.width])


def _shared(instruction):
    operands, options = instruction.operands, instruction.options
    if instruction.name == "ds_bpermute_b32":
        return _permute(*operands, int(options.get("offset", 0)))
    if found := re.fullmatch(r"ds_(read|write)(2|2st64)?_([bui]\d+)(_d16(?:_hi)?|)", instruction.name):
        size, stride = _SIZES[found[3]], 64 if found[2] == "2st64" else 1
        offsets = (
            [int(options.get(f"offset{n}", 0)) * size * stride for n in range(2)]
            if found[2]
            else [int(options.get("offset", 0))]
        )
        places = [_addressing("ds", [operands[found[1] == "read"]], offset) for offset in offsets]
        if found[1] == "write":
            return _store(size, 2 * bool(found[4]), *zip(map(register, operands[1:]), places, strict=True))
        return _load(register(operands[0]), size, found[3][0] == "i", *places, half=found[4])
    if found := re.fullmatch(r"ds_cmpst(ore)?_rtn_b(32|64)", instruction.name):
        operands = operands if found[1] else [*operands[:2], operands[3], operands[2]]  # CDNA's order.
        return _compare_and_store(int(found[2]) // 8, operands, int(options.get("offset", 0)))
    if found := re.fullmatch(
        r"ds_(add|sub|and|or|xor|min|max|wrxchg)(_rtn)?_([iufb])(32|64)", instruction.name
    ):
        result, (address, data) = operands[0] if found[2] else None, operands[-2:]
        function = ATOMICS[found[1].replace("wrxchg", "swap")][1]
        place = _addressing("ds", [address], int(options.get("offset", 0)))
        return _atomic(
            function, found[3].replace("b", "u"), int(found[4]) // 8, register(data), place, result
        )
    return None


def decode(instruction):
    instruction.allow("offset", "offset0", "offset1", "offen", *_CACHING)
    family, _, name = instruction.name.partition("_")
    operands, offset = instruction.operands, int(instruction.options.get("offset", "0"), 0)
    if instruction.name in _FENCES:
        return lambda _: None
    if family == "ds":
        return _shared(instruction)
    if found := re.fullmatch(r"load_([us]?)(byte|short|dword\w*)(_d16(?:_hi)?|)", name):
        if family == "s":
            return _scalar_load(instruction, _SIZES[found[2]])
        return _load(
            register(operands[0]),
            _SIZES[found[2]],
            found[1] == "s",
            _addressing(family, operands[1:], offset),
            half=found[3],
        )
    if found := re.fullmatch(r"store_(byte|short|dword|dwordx\d)(_d16_hi)?", name):
        data = operands[family != "buffer"]
        address = operands[1:] if family == "buffer" else operands[:1] + operands[2:]
        return _store(
            _SIZES[found[1]], 2 * bool(found[2]), (register(data), _addressing(family, address, offset))
        )
    if (found := re.fullmatch(r"atomic_([a-z]+)(_x2|_f32|_f64)?", name)) and found[1] in ATOMICS:
        result = operands[0] if {"glc", "sc0"} & instruction.options.keys() else None
        address, data, *base = operands[bool(result) :]
        (kind, function), suffix = ATOMICS[found[1]], found[2] or ""
        size, place = 8 if suffix in ("_x2", "_f64") else 4, _addressing(family, [address, *base], offset)
        return _atomic(function, "f" if "f" in suffix else kind, size, register(data), place, result)
    return None
