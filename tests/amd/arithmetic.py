"""What each vector instruction computes, on NumPy arrays of lanes.

A row is "results < sources" by type, and a function. "old" is the destination's own value. Reciprocals, roots
and division are exact here, where the hardware refines an estimate.
"""

import ctypes
import functools
import math
import operator
import sys

import numpy as np

from amd.wave import LANE_NUMBERS

_libm = ctypes.cdll.ucrtbase if sys.platform == "win32" else ctypes.CDLL(None)
_fma64 = np.vectorize(ctypes.CFUNCTYPE(*[ctypes.c_double] * 4)(("fma", _libm)), "d")
ROWS = {}


def row(names, types, function):
    ROWS.update(dict.fromkeys(names.split(), (types, function)))


def _wide(x):
    return x.astype(np.int64)


def _same(x):
    return x


def _fma(a, b, c):
    return _fma64(a, b, c) if a.dtype == np.float64 else a.astype(np.float64) * b + c


def _low24(x):
    return _wide(x << 8 >> 8)


def _with_carry(total):
    return total, total >> 32 != 0


def _multiply_add_wide(a, b, c):
    total = a.astype(c.dtype) * b + c
    return total, total < c


def _field(x, offset, width):
    width = _wide(width & 31)
    found = _wide(x) >> (offset & 31) & (1 << width) - 1
    return found - (found >> np.maximum(width - 1, 0) << width) * (x.dtype.kind == "i")


def _leading_zeros(x):
    return np.where(x == 0, -1, 32 - np.frexp(x.astype(np.float64))[1])


def _permute(a, b, selectors):
    both, result = a.astype(np.uint64) << 32 | b, np.zeros_like(a, np.uint64)
    for n in range(4):
        pick = selectors.astype(np.uint64) >> 8 * n & 255
        sign = (both >> 16 * (pick % 4) + 15 & 1) * 255
        result |= (
            np.select([pick < 8, pick < 12, pick == 12], [both >> 8 * (pick % 8) & 255, sign, 0 * pick], 255)
            << 8 * n
        )
    return result


def _to_integer(dtype):
    return lambda x: np.clip(
        np.nan_to_num(x.astype(np.float64)), np.iinfo(dtype).min, np.iinfo(dtype).max
    ).astype(dtype)


def _is_in_class(x, classes):
    size = np.abs(x)
    rank = np.select([size == 0, size < np.finfo(x.dtype).tiny, size < np.inf], [0, 1, 2], 3)
    return classes >> np.where(np.isnan(x), 1, np.where(np.signbit(x), 5 - rank, 6 + rank)) & 1


@functools.cache
def _two_over_pi(bits=1400):
    def arctan_of_inverse(n):
        return sum(
            (-1) ** k * ((1 << bits + 32) // n ** (2 * k + 1) // (2 * k + 1)) for k in range(bits // 4)
        )

    return (2 << 2 * bits + 32) // (16 * arctan_of_inverse(5) - 4 * arctan_of_inverse(239)), bits


def _piece_of_two_over_pi(x, piece):
    """53 bits of 2 / pi, from where they start to matter for reducing `x`."""
    exponent = math.frexp(x)[1] + 1022 if math.isfinite(x) and x else 0
    shift, (digits, bits) = 53 * (int(piece) & 3) + max(exponent - 1077, 0), _two_over_pi()
    return math.ldexp(digits >> bits - 53 - shift & 2**53 - 1, -53 - shift + 128 * (exponent >= 1968))


row("mov_b32 accvgpr_write_b32 accvgpr_read_b32 accvgpr_mov_b32", "b32 < b32", _same)
row("mov_b64", "b64 < b64", _same)
row("cndmask_b32", "f32 < f32 f32 mask", lambda a, b, chosen: np.where(chosen, b, a))
row("not_b32", "b32 < b32", operator.invert)
row("and_b32", "b32 < b32 b32", operator.and_)
row("or_b32", "b32 < b32 b32", operator.or_)
row("xor_b32", "b32 < b32 b32", operator.xor)
row("xnor_b32", "b32 < b32 b32", lambda a, b: ~(a ^ b))
row("xor3_b32", "b32 < b32 b32 b32", lambda a, b, c: a ^ b ^ c)
row("and_b16", "b16 < b16 b16", operator.and_)
row("or_b16", "b16 < b16 b16", operator.or_)
row("xor_b16", "b16 < b16 b16", operator.xor)
row("or3_b32", "b32 < b32 b32 b32", lambda a, b, c: a | b | c)
row("and_or_b32", "b32 < b32 b32 b32", lambda a, b, c: a & b | c)
row("lshl_or_b32", "b32 < b32 b32 b32", lambda a, n, c: a << (n & 31) | c)
row("bfi_b32", "b32 < b32 b32 b32", lambda chosen, a, b: chosen & a | ~chosen & b)
row("bfm_b32", "b32 < b32 b32", lambda width, offset: (1 << (width & 31)) - 1 << (offset & 31))
row("bfe_u32", "u32 < u32 u32 u32", _field)
row("bfe_i32", "i32 < i32 u32 u32", _field)
row("bfrev_b32", "b32 < b32", lambda x: sum((x >> n & 1) << 31 - n for n in range(32)))
row("alignbit_b32", "b32 < b32 b32 b32", lambda a, b, n: (a.astype(np.uint64) << 32 | b) >> (n & 31))
row("perm_b32", "b32 < b32 b32 b32", _permute)
row("bcnt_u32_b32", "u32 < b32 u32", lambda x, more: np.bitwise_count(x) + more)
row("ffbh_u32", "i32 < u32", _leading_zeros)
row("ffbh_i32", "i32 < i32", lambda x: _leading_zeros(x ^ x >> 31))
row("ffbl_b32", "i32 < b32", lambda x: np.frexp((x & -x).astype(np.float64))[1] - 1)
_BELOW = (np.uint64(1) << LANE_NUMBERS.astype(np.uint64)) - 1
row("mbcnt_lo_u32_b32", "u32 < b32 u32", lambda x, more: np.bitwise_count(x & _BELOW) + more)
row("mbcnt_hi_u32_b32", "u32 < b32 u32", lambda x, more: np.bitwise_count(x & _BELOW >> 32) + more)

row("add_co_u32", "u32 mask < u32 u32", lambda a, b: _with_carry(_wide(a) + b))
row("sub_co_u32", "u32 mask < u32 u32", lambda a, b: _with_carry(_wide(a) - b))
row("subrev_co_u32", "u32 mask < u32 u32", lambda a, b: _with_carry(_wide(b) - a))
row("addc_co_u32", "u32 mask < u32 u32 mask", lambda a, b, carry: _with_carry(_wide(a) + b + carry))
row("subb_co_u32", "u32 mask < u32 u32 mask", lambda a, b, borrow: _with_carry(_wide(a) - b - borrow))
row("subbrev_co_u32", "u32 mask < u32 u32 mask", lambda a, b, borrow: _with_carry(_wide(b) - a - borrow))
row("add3_u32", "u32 < u32 u32 u32", lambda a, b, c: a + b + c)
row("xad_u32", "u32 < u32 u32 u32", lambda a, b, c: (a ^ b) + c)
row("add_lshl_u32", "u32 < u32 u32 u32", lambda a, b, n: a + b << (n & 31))
row("lshl_add_u32", "u32 < u32 u32 u32", lambda a, n, c: (a << (n & 31)) + c)
row("lshl_add_u64", "u64 < u64 u32 u64", lambda a, n, c: (a << (n & 7)) + c)
row("mad_u32_u16", "u32 < u16 u16 u32", lambda a, b, c: _wide(a) * b + c)
row("mad_i32_i16", "i32 < i16 i16 i32", lambda a, b, c: _wide(a) * b + c)
row("mad_legacy_u16 mad_u16", "u16 < u16 u16 u16", lambda a, b, c: a * b + c)

for _t in ("u32", "i32"):
    _w, _n = f"{_t[0]}64", f"{_t}_{_t[0]}24"
    row(f"mul_hi_{_t}", f"{_t} < {_t} {_t}", lambda a, b: a.astype(f"{a.dtype.kind}8") * b >> 32)
    row(f"mul_{_n}", f"{_t} < {_t} {_t}", lambda a, b: _low24(a) * _low24(b))
    row(f"mul_hi_{_n}", f"{_t} < {_t} {_t}", lambda a, b: _low24(a) * _low24(b) >> 32)
    row(f"mad_{_n}", f"{_t} < {_t} {_t} {_t}", lambda a, b, c: _low24(a) * _low24(b) + c)
    row(f"mad_{_w}_{_t}", f"{_w} mask < {_t} {_t} {_w}", _multiply_add_wide)
    for _f in ("f32", "f64"):
        row(f"cvt_{_f}_{_t}", f"{_f} < {_t}", _same)
        row(f"cvt_{_t}_{_f}", f"{_t} < {_f}", _to_integer(f"{_t[0]}4"))

for _bits in (16, 32, 64):
    for _name, _t, _shift in (
        ("lshl", "b", operator.lshift),
        ("lshr", "b", operator.rshift),
        ("ashr", "i", operator.rshift),
    ):
        row(
            f"{_name}rev_{_t}{_bits}",
            f"{_t}{_bits} < u{min(_bits, 32)} {_t}{_bits}",
            lambda n, x, shift=_shift: shift(x, (n % (8 * x.itemsize)).astype(x.dtype)),
        )

for _t in ("u16", "i16", "u32", "i32", "u64", "i64", "f32", "f64"):
    _two, _three = f"{_t} < {_t} {_t}", f"{_t} < {_t} {_t} {_t}"
    row(f"add_{_t}", _two, operator.add)
    row(f"sub_{_t}", _two, operator.sub)
    row(f"subrev_{_t}", _two, lambda a, b: b - a)
    row(f"mul_{_t} mul_lo_{_t}", _two, operator.mul)
    row(f"min_{_t}", _two, np.fmin)
    row(f"max_{_t}", _two, np.fmax)
    row(f"min3_{_t}", _three, lambda a, b, c: np.fmin(np.fmin(a, b), c))
    row(f"max3_{_t}", _three, lambda a, b, c: np.fmax(np.fmax(a, b), c))
    row(f"minmax_{_t}", _three, lambda a, b, c: np.fmax(np.fmin(a, b), c))
    row(f"maxmin_{_t}", _three, lambda a, b, c: np.fmin(np.fmax(a, b), c))
    row(f"med3_{_t}", _three, lambda a, b, c: np.fmax(np.fmin(a, b), np.fmin(np.fmax(a, b), c)))
    _relations = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
    if _t[0] == "f":
        _relations |= {"lg": lambda a, b: (a < b) | (a > b), "o": lambda a, b: (a == a) & (b == b)}
        _relations |= {
            f"n{name}".replace("no", "u"): lambda a, b, f=f: ~f(a, b) for name, f in _relations.items()
        }
    for _name, _relation in _relations.items():
        row(f"cmp_{_name}_{_t}", f"mask < {_t} {_t}", _relation)

for _t in ("f32", "f64"):
    for _name, _function in {
        "floor": np.floor,
        "ceil": np.ceil,
        "trunc": np.trunc,
        "rndne": np.rint,
        "fract": lambda x: np.minimum(x - np.floor(x), np.nextafter(x.dtype.type(1), 0)),
        "sqrt": np.sqrt,
        "rsq": lambda x: 1 / np.sqrt(x.astype(np.float64)),
        "rcp": np.reciprocal,
        "rcp_iflag": np.reciprocal,
        "exp": np.exp2,
        "log": np.log2,
        "frexp_mant": lambda x: np.frexp(x)[0],
    }.items():
        row(f"{_name}_{_t}", f"{_t} < {_t}", _function)
    row(f"frexp_exp_i32_{_t}", f"i32 < {_t}", lambda x: np.where(np.isfinite(x), np.frexp(x)[1], 0))
    row(f"ldexp_{_t}", f"{_t} < {_t} i32", np.ldexp)
    row(f"cmp_class_{_t}", f"mask < {_t} u32", _is_in_class)
    row(f"fma_{_t} fmaak_{_t} fmamk_{_t} div_fmas_{_t}", f"{_t} < {_t} {_t} {_t}", _fma)
    row(f"fmac_{_t}", f"{_t} < {_t} {_t} old", _fma)
    row(f"div_scale_{_t}", f"{_t} mask < {_t} {_t} {_t}", lambda x, *_: (x, False))
    row(f"div_fixup_{_t}", f"{_t} < {_t} {_t} {_t}", lambda _, divisor, dividend: dividend / divisor)

row("mad_f32 madak_f32 madmk_f32", "f32 < f32 f32 f32", lambda a, b, c: a * b + c)
row("mac_f32", "f32 < f32 f32 old", lambda a, b, c: a * b + c)
row("cvt_f16_f32", "b16 < f32", lambda x: x.astype(np.float16).view(np.uint16))
row("cvt_f32_f16", "f32 < b16", lambda x: x.astype(np.uint16).view(np.float16))
row("pack_b32_f16", "b32 < b16 b16", lambda low, high: high.astype(np.uint32) << 16 | low)
row("cvt_f32_f64", "f32 < f64", _same)
row("cvt_f64_f32", "f64 < f32", _same)
row("trig_preop_f64", "f64 < f64 u32", np.vectorize(_piece_of_two_over_pi, "d"))
for _n in range(4):
    row(f"cvt_f32_ubyte{_n}", "f32 < u32", lambda x, n=_n: x >> 8 * n & 255)
