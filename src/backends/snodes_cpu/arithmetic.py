"""The pure ops, on scalars or on vectors."""

from snodes.ir.intrinsics import INTRINSICS, spelling
from snodes.ir.nodes import Op
from snodes.ir.optimisations import applies, enabled
from snodes.ir.types import DType, Number, f32, f64, i32, u1
from snodes_cpu.elementary import POLYNOMIALS, polynomial
from snodes_cpu.writer import Writer, literal, scalar_type, suffix, vector_type


def _cast_instruction(source: DType, result: DType) -> str:
    sign = "s" if (result if source.is_float else source).kind == "int" else "u"
    if source.is_float and result.is_float:
        return "fpext" if result.bits > source.bits else "fptrunc"
    if source.is_float or result.is_float:
        return f"fpto{sign}i" if source.is_float else f"{sign}itofp"
    if result.bits == source.bits:
        return "bitcast"
    return "trunc" if result.bits < source.bits else "sext" if sign == "s" else "zext"


def compute(out: Writer, op: Op) -> str:
    width = out.width if op in out.shapes.varying else 0

    def kind(dtype: DType) -> str:
        return vector_type(dtype, width) if width else scalar_type(dtype)

    def number(dtype: DType, x: Number) -> str:
        return f"splat ({scalar_type(dtype)} {literal(dtype, x)})" if width else literal(dtype, x)

    def convert(x: str, source: DType, result: DType) -> str:
        new = out.let(f"{_cast_instruction(source, result)} {kind(source)} {x} to {kind(result)}")
        return out.let(f"freeze {kind(result)} {new}") if source.is_float and not result.is_float else new

    if op.code in ("offset", "advance"):
        return _address(out, op)
    operands = [out.vector(arg) if width else out.scalar(arg) for arg in op.args]
    dtype = op.args[-1].type
    if op.code == "convert":
        return convert(operands[0], dtype, op.type)
    if op.code == "bitcast":
        return out.let(f"bitcast {kind(dtype)} {operands[0]} to {kind(op.type)}")
    if op.code in ("to_half", "from_half"):
        half = f"<{width} x half>" if width else "half"
        first, second = ("fptrunc", "bitcast") if op.code == "to_half" else ("bitcast", "fpext")
        between = out.let(f"{first} {kind(dtype)} {operands[0]} to {half}")
        return out.let(f"{second} {half} {between} to {kind(op.type)}")
    if op.code == "saturate":
        found = convert(operands[0], dtype, op.type)
        for test, limit, value in (("oge", 2.0**31, i32.high), ("olt", -(2.0**31), i32.low), ("uno", 0.0, 0)):
            holds = out.let(f"fcmp {test} {kind(dtype)} {operands[0]}, {number(dtype, limit)}")
            choices = f"{kind(i32)} {number(i32, value)}, {kind(i32)} {found}"
            found = out.let(f"select {kind(u1)} {holds}, {choices}")
        return found
    if applies("polynomials", (op.code, dtype) in POLYNOMIALS and (dtype is f32 or enabled("fast_math"))):
        return polynomial(out, op.code, dtype, operands, width)
    one = number(dtype, 1.0 if dtype.is_float else 1)
    if op.code == "reciprocal":
        return out.let(f"fdiv {kind(dtype)} {one}, {operands[0]}")
    if op.code == "rsqrt":
        root = out.intrinsic(f"sqrt.{suffix(dtype, width)}", kind(dtype), (kind(dtype), operands[0]))
        return out.let(f"fdiv {kind(dtype)} {one}, {root}")
    if op.code == "div" and width and dtype.is_integer and op.args[1].code != "const":
        if (
            dtype.bits <= 32
        ):  # There is no vector integer division, and a double's quotient truncates exactly.
            if out.shapes.is_uniform(op.args[1]):  # A reciprocal that errs upward by 2**-40 does so too.
                divisor = out.let(
                    f"{_cast_instruction(dtype, f64)} {scalar_type(dtype)} {out.scalar(op.args[1])} to double"
                )
                inverse = out.splat("double", out.let(f"fdiv double {literal(f64, 1 + 2**-40)}, {divisor}"))
                return convert(
                    out.let(f"fmul {kind(f64)} {convert(operands[0], dtype, f64)}, {inverse}"), f64, dtype
                )
            a, b = (convert(x, dtype, f64) for x in operands)
            return convert(out.let(f"fdiv {kind(f64)} {a}, {b}"), f64, dtype)
        running = f"{out.mask_type} {out.spelt(out.mask)}"  # A lane that is not running may hold a zero.
        operands[1] = out.let(f"select {running}, {kind(dtype)} {operands[1]}, {kind(dtype)} {one}")
    name = spelling(INTRINSICS[op.code].llvm, dtype)
    assert name is not None
    typed = [(kind(arg.type), x) for arg, x in zip(op.args, operands, strict=True)]
    if name.startswith("@"):
        return out.intrinsic(f"{name[1:]}.{suffix(dtype, width)}", kind(dtype), *typed)
    if op.code == "select":
        return out.let("select " + ", ".join(f"{each} {x}" for each, x in typed))
    return out.let(f"{name} {kind(dtype)} {', '.join(operands)}")


def _address(out: Writer, op: Op) -> str:
    def operand(arg: Op) -> str:
        if op in out.shapes.varying and not out.shapes.is_uniform(arg):
            return f"{vector_type(arg.type, out.width)} {out.vector(arg)}"
        return f"{scalar_type(arg.type)} {out.scalar(arg)}"

    if op.code == "advance":
        return out.let(f"getelementptr i8, {operand(op.args[0])}, i64 {op.attr}")
    return out.let(f"getelementptr [{op.attr} x i8], {operand(op.args[0])}, {operand(op.args[1])}")
