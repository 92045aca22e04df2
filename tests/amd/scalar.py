"""Scalar arithmetic and control flow. `decode` gives a function that runs an instruction on a wave."""

import operator
import re

from amd.wave import EXEC, VCC, scalar_reader, scalar_writer

BARRIER, END = "barrier", "end"
"""What an instruction returns to stop its wave."""


def _nonzero(result, bits):
    return result % 2**bits != 0


def _carries(result, bits):
    return not 0 <= result < 2**bits


def _overflows(result, bits):
    return not -(2 ** (bits - 1)) <= result < 2 ** (bits - 1)


def _field(x, where, signed):
    offset, width = where & 63, where >> 16 & 127
    found = x >> offset & 2**width - 1
    return found - (found >> width - 1 << width) if signed and width else found


LOGIC = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "andn2": lambda a, b: a & ~b,
    "orn2": lambda a, b: a | ~b,
    "andn1": lambda a, b: ~a & b,
    "orn1": lambda a, b: ~a | b,
    "nand": lambda a, b: ~(a & b),
    "nor": lambda a, b: ~(a | b),
    "xnor": lambda a, b: ~(a ^ b),
}
RELATIONS = {name: getattr(operator, name) for name in ("eq", "lt", "le", "gt", "ge")} | {"lg": operator.ne}

# Name: the sources' types, the result, and SCC from the result. "scc" and "old" are implicit sources.
ARITHMETIC = {
    "add_u32": ("u32 u32", operator.add, _carries),
    "add_i32": ("i32 i32", operator.add, _overflows),
    "addc_u32": ("u32 u32 scc", lambda a, b, carry: a + b + carry, _carries),
    "sub_u32": ("u32 u32", operator.sub, _carries),
    "sub_i32": ("i32 i32", operator.sub, _overflows),
    "subb_u32": ("u32 u32 scc", lambda a, b, borrow: a - b - borrow, _carries),
    "mul_i32": ("i32 i32", operator.mul, None),
    "add_u64": ("u64 u64", operator.add, None),
    "sub_u64": ("u64 u64", operator.sub, None),
    "mul_u64": ("u64 u64", operator.mul, None),
    "mul_hi_u32": ("u32 u32", lambda a, b: a * b >> 32, None),
    "mul_hi_i32": ("i32 i32", lambda a, b: a * b >> 32, None),
    "abs_i32": ("i32", abs, _nonzero),
    "movk_i32": ("k16", int, None),
    "addk_i32": ("old k16", operator.add, _overflows),
    "mulk_i32": ("old k16", operator.mul, None),
    "sext_i32_i8": ("i32", lambda x: _field(x, 8 << 16, True), None),
    "sext_i32_i16": ("i32", lambda x: _field(x, 16 << 16, True), None),
    "brev_b32": ("b32", lambda x: int(f"{x:032b}"[::-1], 2), None),
    "bitset0_b32": ("old b32", lambda x, n: x & ~(1 << n % 32), None),
    "bitset1_b32": ("old b32", lambda x, n: x | 1 << n % 32, None),
    "pack_ll_b32_b16": ("b32 b32", lambda a, b: a & 0xFFFF | b << 16, None),
    **{f"lshl{n}_add_u32": ("u32 u32", lambda a, b, n=n: (a << n) + b, _carries) for n in (1, 2, 3, 4)},
}
for _bits in (32, 64):
    _b, _i = f"b{_bits}", f"i{_bits}"
    ARITHMETIC |= {f"{name}_{_b}": (f"{_b} {_b}", function, _nonzero) for name, function in LOGIC.items()}
    ARITHMETIC |= {
        f"mov_{_b}": (_b, int, None),
        f"not_{_b}": (_b, operator.invert, _nonzero),
        f"cselect_{_b}": (f"{_b} {_b} scc", lambda a, b, chosen: a if chosen else b, None),
        f"lshl_{_b}": (f"{_b} b32", lambda x, n, bits=_bits: x << n % bits, _nonzero),
        f"lshr_{_b}": (f"{_b} b32", lambda x, n, bits=_bits: x >> n % bits, _nonzero),
        f"ashr_{_i}": (f"{_i} b32", lambda x, n, bits=_bits: x >> n % bits, _nonzero),
        f"bfe_u{_bits}": (f"{_b} b32", lambda x, where: _field(x, where, False), _nonzero),
        f"bfe_{_i}": (f"{_i} b32", lambda x, where: _field(x, where, True), _nonzero),
        f"bfm_{_b}": ("b32 b32", lambda n, at, bits=_bits: (1 << n % bits) - 1 << at % bits, None),
        f"bcnt1_i32_{_b}": (_b, int.bit_count, _nonzero),
        f"ff1_i32_{_b}": (_b, lambda x: (x & -x).bit_length() - 1, None),
        f"flbit_i32_{_b}": (_b, lambda x, bits=_bits: bits - x.bit_length() if x else -1, None),
    }
ARITHMETIC["flbit_i32"] = (
    "i32",
    lambda x: 32 - (~x if x < 0 else x).bit_length() if x not in (0, -1) else -1,
    None,
)

BRANCHES = {
    "branch": lambda _: True,
    "cbranch_scc0": lambda wave: not wave.scc,
    "cbranch_scc1": lambda wave: wave.scc,
    "cbranch_vccz": lambda wave: not wave.mask(VCC),
    "cbranch_vccnz": lambda wave: wave.mask(VCC),
    "cbranch_execz": lambda wave: not wave.mask(EXEC),
    "cbranch_execnz": lambda wave: wave.mask(EXEC),
}
SIGNALS = {"barrier": BARRIER, "endpgm": END}
_TIMING = r"wait\w+|nop|delay_alu|clause|set_inst_prefetch_distance|barrier_signal|denorm_mode|sendmsg"
"""These only pace a real machine. A barrier's wait stands for its signal too."""


def _short(text, signed=True):
    return _field(int(text, 0), 16 << 16, signed)


def _arithmetic(name, operands):
    kinds, function, flag = ARITHMETIC[name]
    write, texts, readers = scalar_writer(operands[0]), iter(operands[1:]), []
    for kind in kinds.split():
        if kind == "scc":
            readers.append(lambda wave: wave.scc)
        elif kind == "k16":
            readers.append(lambda _, number=_short(next(texts)): number)  # noqa: B008
        else:
            readers.append(
                scalar_reader(operands[0], "i32") if kind == "old" else scalar_reader(next(texts), kind)
            )
    bits = 64 if name.endswith("64") else 32

    def run(wave):
        result = function(*[read(wave) for read in readers])
        write(wave, result)
        if flag:
            wave.scc = flag(result, bits)

    return run


def _test(function, a, b, write=None):
    """Sets SCC. With `write`, also picks the first operand where it holds, and otherwise the second."""

    def run(wave):
        x, y = a(wave), b(wave)
        wave.scc = bool(function(x, y))
        if write:
            write(wave, x if wave.scc else y)

    return run


def _save_exec(function, write, read):
    def run(wave):
        old = wave.mask(EXEC)
        wave.put(EXEC, wave.width // 32, function(read(wave), old))
        write(wave, old)
        wave.scc = wave.mask(EXEC) != 0

    return run


def _branch(is_taken, distance):
    def run(wave):
        if is_taken(wave):
            wave.pc += 4 * distance

    return run


def _call(write, read):
    def run(wave):
        onward = wave.pc
        if read:
            wave.pc = read(wave)
        if write:
            write(wave, onward)

    return run


def decode(instruction):
    name, operands = instruction.name.removeprefix("s_"), instruction.operands
    if name in SIGNALS or re.fullmatch(_TIMING, name):
        return lambda _: SIGNALS.get(name)
    if name in BRANCHES:
        return _branch(BRANCHES[name], _short(operands[0]))
    if name in ARITHMETIC:
        return _arithmetic(name, operands)
    if name in ("getpc_b64", "setpc_b64", "swappc_b64"):
        write = None if name == "setpc_b64" else scalar_writer(operands[0])
        return _call(write, None if name == "getpc_b64" else scalar_reader(operands[-1], "b64"))
    if found := re.fullmatch(r"(\w+)_saveexec_(b32|b64)", name):
        return _save_exec(LOGIC[found[1]], scalar_writer(operands[0]), scalar_reader(operands[1], found[2]))
    if found := re.fullmatch(r"cmp(k?)_(..)_([iu]..)", name):
        second = str(_short(operands[1], found[3] == "i32")) if found[1] else operands[1]
        return _test(
            RELATIONS[found[2]], scalar_reader(operands[0], found[3]), scalar_reader(second, found[3])
        )
    if found := re.fullmatch(r"bitcmp([01])_b(32|64)", name):
        readers = scalar_reader(operands[0], f"b{found[2]}"), scalar_reader(operands[1], "b32")
        return _test(lambda x, n: x >> n % int(found[2]) & 1 == int(found[1]), *readers)
    if found := re.fullmatch(r"(min|max)_([iu]32)", name):
        readers = (scalar_reader(text, found[2]) for text in operands[1:])
        return _test(operator.lt if found[1] == "min" else operator.gt, *readers, scalar_writer(operands[0]))
    return None
