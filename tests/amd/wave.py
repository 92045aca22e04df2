"""A wavefront's state, and how an instruction's operands name parts of it.

Arrays always have 64 lanes. In a wavefront of 32, the upper half is never active.
"""

import functools
import re
import struct
from typing import NamedTuple

import numpy as np

LANES = 64
SHARED_BASE = 1 << 48
"""Where shared memory appears to a flat access, above every address of the host."""
POISON = 0xCDCDCDCD
VCC, TEMPORARY, M0, EXEC, NULL = 106, 108, 124, 126, 128
LANE_NUMBERS = np.arange(LANES, dtype=np.uint32)
TYPES = {
    **{
        f"{letter}{bits}": np.dtype(f"{code}{bits // 8}")
        for letter, code in ("bu", "uu", "ii")
        for bits in (16, 32, 64)
    },
    "f32": np.dtype("f4"),
    "f64": np.dtype("f8"),
}
_NAMED = {"vcc": VCC, "exec": EXEC, "flat_scratch": 102, "m0": M0}
_ACCUMULATORS = SPARE = 256
"""RDNA has no accumulators, so their rows are the interpreter's to use."""


class Fault(Exception):
    """The kernel did something that must not happen, or that the interpreter does not know."""


@functools.lru_cache(4096)
def _same_in_each_lane(number, dtype):
    return np.full(LANES, number, dtype)


@functools.lru_cache(4096)
def lanes_of(mask):
    return np.unpackbits(np.frombuffer(mask.to_bytes(8, "little"), np.uint8), bitorder="little").view(bool)


def mask_of(lanes):
    return int.from_bytes(np.packbits(lanes, bitorder="little").tobytes(), "little")


class Wave:
    def __init__(self, pc=0, memory=None, shared=None, private_bytes=0, width=LANES):
        self.pc, self.memory, self.shared, self.width = pc, memory, shared, width
        self.s = [POISON] * (NULL + 2)
        self.v = np.full((2 * _ACCUMULATORS, LANES), POISON, np.uint32)
        self.private = np.full((LANES, private_bytes), POISON & 0xFF, np.uint8)
        self.scc = False
        self.indexing = None
        """On gfx9, which operands of vector instructions are how many registers further on."""
        self.put(EXEC, 2, 2**width - 1)

    def get(self, first, words):
        return self.s[first] if words == 1 else self.s[first] | self.s[first + 1] << 32

    def mask(self, first):
        return self.get(first, self.width // 32)

    def put(self, first, words, number):
        for n in range(words):
            self.s[first + n] = number >> 32 * n & 0xFFFFFFFF
        if EXEC <= first < NULL:
            self.active = lanes_of(self.get(EXEC, 2))


class Register(NamedTuple):
    is_vector: bool
    first: int
    words: int


def register(text):
    """The registers that an operand names, or None for a constant."""
    if found := re.fullmatch(r"([sva])(?:(\d+)|\[(\d+):(\d+)\])", text):
        file, one, first, last = found.groups()
        return Register(
            file != "s",
            int(one or first) + _ACCUMULATORS * (file == "a"),
            1 if one else int(last) - int(first) + 1,
        )
    if found := re.fullmatch(r"ttmp(\d+)", text):
        return Register(False, TEMPORARY + int(found[1]), 1)
    if found := re.fullmatch(f"({'|'.join(_NAMED)})(_lo|_hi)?", text):
        return Register(False, _NAMED[found[1]] + (found[2] == "_hi"), 1 if found[2] or text == "m0" else 2)
    return None


def constant(text, kind):
    """The bits of a literal, as an operand of this type."""
    wide = TYPES[kind].itemsize == 8
    if text == "null":
        return 0
    if text == "src_shared_base" and wide:
        return SHARED_BASE
    if not re.fullmatch(r"-?(0x[0-9a-f]+|[\d.]+)", text):
        raise Fault(f"unknown operand {text}")
    if "." in text:
        return int.from_bytes(struct.pack("<d" if wide else "<f", float(text)), "little")
    return int(text, 0) << 32 if kind == "f64" and "x" in text else int(text, 0) % 2 ** (64 if wide else 32)


def scalar_reader(text, kind):
    """A function from a wave to a Python int, which is signed if the type is."""
    bits, named = max(8 * TYPES[kind].itemsize, 32), register(text)
    fixed, sign = None if named else constant(text, kind), (kind[0] == "i") << bits - 1
    if named:
        return lambda wave: (wave.get(named.first, named.words) ^ sign) - sign
    return lambda _: (fixed ^ sign) - sign


def _destination(text):
    return Register(False, NULL, 2) if text == "null" else register(text)


def scalar_writer(text):
    _, first, words = _destination(text)
    return lambda wave, number: wave.put(first, words, number)


def vector_reader(text, kind, select="DWORD"):
    """A function from a wave to a value for each lane. `select` picks a byte or a half of a register."""
    if kind == "mask":
        read = scalar_reader(text, "b64")
        return lambda wave: lanes_of(read(wave))
    if found := re.fullmatch(r"-([|sv].*)|neg\((.*)\)|\|(.*)\|", text):
        read, change = (
            vector_reader(found[found.lastindex], kind, select),
            np.abs if found[3] else np.negative,
        )
        return lambda wave: change(read(wave))
    extends, text = text.startswith("sext("), text.removeprefix("sext(").removesuffix(")")
    dtype, named = TYPES[kind], register(text)
    whole = np.dtype("u8" if dtype.itemsize == 8 else "u4")
    if not named or not named.is_vector:
        number = scalar_reader(text, "f64" if kind == "f64" else f"b{8 * whole.itemsize}")

        def bits(wave):
            return _same_in_each_lane(number(wave), whole)
    else:

        def bits(wave):
            low = wave.v[named.first]
            return low if whole.itemsize == 4 else wave.v[named.first + 1].astype(whole) << 32 | low

    if select == "DWORD":
        return (
            (lambda wave: bits(wave).astype(dtype))
            if dtype.itemsize == 2
            else lambda wave: bits(wave).view(dtype)
        )
    size = 1 if select.startswith("BYTE") else 2
    part, shift = f"{'i' if extends else 'u'}{size}", 8 * size * int(select[-1])
    return lambda wave: (bits(wave) >> shift).astype(part).astype(f"u{dtype.itemsize}").view(dtype)


def vector_writer(text, kind, select="DWORD", preserves=False):
    """A function that stores a value in each active lane. A mask gets zeros for the others."""
    named = _destination(text)
    if kind == "mask":
        put = scalar_writer(text)
        return lambda wave, lanes: put(wave, mask_of(np.asarray(lanes, bool) & wave.active))
    dtype, unsigned = TYPES[kind], TYPES[f"u{kind[1:]}"]
    width = {"D": 32, "W": 16, "B": 8}[select[0]]
    shift = 0 if width == 32 else width * int(select[-1])
    field = np.uint32((2**width - 1) << shift)

    def write(wave, values):
        bits = values.astype(dtype).view(unsigned)
        if width < 32:
            bits = bits.astype(np.uint32) << shift & field | wave.v[named.first] & ~field * preserves
        elif dtype.itemsize == 2 and wave.width == 32:  # RDNA keeps the upper half, and gfx9 zeroes it.
            bits = bits | wave.v[named.first] & 0xFFFF0000
        for n in range(named.words):
            np.copyto(wave.v[named.first + n], bits >> 32 if n else bits, "unsafe", wave.active)

    return write


class Instruction(NamedTuple):
    name: str
    operands: list[str]
    options: dict[str, str]

    @classmethod
    def parse(cls, text):
        """From LLVM's assembly, such as `global_load_dword v1, v[2:3], off offset:8 glc`."""
        name, _, rest = text.strip().partition(" ")
        *operands, last = rest.split(", ")
        last, *options = last.split(" ")
        return cls(
            name, [*operands, last] if last else [], dict(option.partition(":")[::2] for option in options)
        )

    def allow(self, *known):
        if strange := self.options.keys() - set(known):
            raise Fault(f"unknown modifier {strange.pop()}")
