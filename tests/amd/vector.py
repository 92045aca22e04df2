"""Binds a row of the arithmetic table to an instruction's operands."""

import ast
import re

import numpy as np

from amd.arithmetic import ROWS
from amd.wave import TYPES, Fault, register, scalar_reader, scalar_writer, vector_reader, vector_writer


def _finishing(instruction, kind):
    """The output modifiers."""
    options = instruction.options
    factor = float(options.get("mul", 1)) / float(options.get("div", 1))
    if "clamp" in options and kind[0] == "f":
        return lambda x: np.clip(np.nan_to_num(x * factor), 0, 1)
    return (lambda x: x * factor) if factor != 1 else None


def _plain(instruction, name):
    instruction.allow("dst_sel", "dst_unused", "src0_sel", "src1_sel", "mul", "div", "clamp")
    (types, function), operands, options = ROWS[name], instruction.operands, instruction.options
    results, sources = (side.split() for side in types.split("<"))
    texts = operands[len(results) :]
    if "old" in sources:
        sources, texts = [*sources[:-1], results[0]], [*texts, operands[0]]
    if options.get("dst_unused") == "UNUSED_SEXT":
        raise Fault("unknown modifier UNUSED_SEXT")
    readers = [
        vector_reader(text, kind, options.get(f"src{n}_sel", "DWORD"))
        for n, (text, kind) in enumerate(zip(texts, sources, strict=True))
    ]
    part = options.get("dst_sel", "DWORD"), options.get("dst_unused") == "UNUSED_PRESERVE"
    writers = [vector_writer(text, kind, *part) for text, kind in zip(operands, results, strict=False)]
    finish, saturates = _finishing(instruction, results[0]), "clamp" in options and results[0][0] != "f"

    def run(wave):
        given = [read(wave) for read in readers]
        if saturates:
            limits = np.iinfo(given[0].dtype)
            found = np.clip(function(*[x.astype(np.int64) for x in given]), limits.min, limits.max)
        else:
            found = function(*given)
        if len(writers) == 1:
            writers[0](wave, finish(found) if finish else found)
        else:
            for write, each in zip(writers, found, strict=True):
                write(wave, each)

    return run


def _packed(instruction, name):
    """Two operations on the halves of register pairs."""
    instruction.allow("op_sel", "op_sel_hi", "neg_lo", "neg_hi")
    destination, *texts = instruction.operands

    def flags(option, default=0):
        return ast.literal_eval(instruction.options.get(option, str([default] * len(texts))))

    def half(text, upper):
        if named := register(text):
            return f"{'v' if named.is_vector else 's'}{named.first + upper}"
        return "0" if upper else text

    def readers(picks, negations):
        chosen = zip(texts, picks, negations, strict=True)
        return [(vector_reader(half(text, upper), "f32"), negates) for text, upper, negates in chosen]

    low, high = readers(flags("op_sel"), flags("neg_lo")), readers(flags("op_sel_hi", 1), flags("neg_hi"))
    if name == "mov_b32":
        low, high = low[:1], low[1:]
    writers, function = [vector_writer(half(destination, n), "f32") for n in range(2)], ROWS[name][1]

    def run(wave):
        found = [
            np.array(function(*[-read(wave) if negates else read(wave) for read, negates in each]))
            for each in (low, high)
        ]
        for write, each in zip(writers, found, strict=True):
            write(wave, each)

    return run


def _one_lane(name, operands):
    """These ignore the execution mask, except to find its first lane."""
    lane = scalar_reader(operands[2], "u32") if len(operands) > 2 else lambda wave: int(wave.active.argmax())
    if name == "writelane_b32":
        row, read = register(operands[0]).first, scalar_reader(operands[1], "b32")
        return lambda wave: wave.v[row].put(lane(wave) % wave.width, read(wave))
    row, write = register(operands[1]).first, scalar_writer(operands[0])
    return lambda wave: write(wave, int(wave.v[row, lane(wave) % wave.width]))


def on_scalars(instruction):
    """gfx12 has the arithmetic of floats for scalar registers too."""
    name = re.sub(r"^(v_)?s_|_e64$", "", instruction.name)
    if name not in ROWS:
        return None
    (types, function), operands = ROWS[name], instruction.operands
    (result,), sources = (side.split() for side in types.split("<"))
    texts = operands[result != "mask" :]
    if "old" in sources:
        sources, texts = [*sources[:-1], result], [*texts, operands[0]]
    readers = [vector_reader(text, kind) for text, kind in zip(texts, sources, strict=True)]
    finish = _finishing(instruction, result) or (lambda x: x)

    def run(wave):
        found = finish(function(*[read(wave)[:1] for read in readers]))
        if result == "mask":
            wave.scc = bool(found[0])
        else:
            scalar_writer(operands[0])(wave, int(found.astype(TYPES[result]).view("u4")[0]))

    return run


def together(first, second, destination):
    """RDNA's dual issue: both read their sources before either writes."""
    row = register(destination).first

    def run(wave):
        old = wave.v[row].copy()
        first(wave)
        new, wave.v[row] = wave.v[row].copy(), old
        second(wave)
        wave.v[row] = new

    return run


def decode(instruction):
    name = re.sub(r"^v_|_(e32|e64|sdwa)$", "", instruction.name)
    if name in ("readlane_b32", "readfirstlane_b32", "writelane_b32"):
        return _one_lane(name, instruction.operands)
    if name in ("pk_add_f32", "pk_mul_f32", "pk_fma_f32", "pk_mov_b32"):
        return _packed(instruction, name.removeprefix("pk_"))
    return _plain(instruction, name) if name in ROWS else None
