"""RDNA's spellings of what gfx9 has too, so that both use one set of tables."""

import re

_SIZES = {"b8": "byte", "u8": "ubyte", "i8": "sbyte", "b16": "short", "u16": "ushort", "i16": "sshort"}
_SIZES |= {"b32": "dword"} | {f"b{32 * n}": f"dwordx{n}" for n in (2, 3, 4, 8, 16)}
_SPACES = "(global|flat|scratch|s)"


def _atomic(found):
    space, name, kind, bits = found.groups()
    sign = {"i": "s", "u": "u"}.get(kind, "") * (name in ("min", "max"))
    return f"{space}_atomic_{sign}{name}{f'_f{bits}' if kind == 'f' else '_x2' * (bits == '64')}"


_RULES = [
    (r"_num(?=_f)", ""),
    (rf"^{_SPACES}_(load|store)(_d16(?:_hi)?|)_([bui]\d+)$", lambda x: f"{x[1]}_{x[2]}_{_SIZES[x[4]]}{x[3]}"),
    (rf"^{_SPACES}_atomic_([a-z]+)_([buif])(32|64)$", _atomic),
    (r"^ds_load", "ds_read"),
    (r"^ds_storexchg", "ds_wrxchg"),
    (r"^ds_store", "ds_write"),
    (r"_2addr_stride64", "2st64"),
    (r"_2addr", "2"),
    (r"^s_(and|or)_not1", r"s_\1n2"),
    (r"^s_(and|or)_not0", r"s_\1n1"),
    (r"^s_ctz_", "s_ff1_"),
    (r"^s_clz_i32_u", "s_flbit_i32_b"),
    (r"^s_cls_", "s_flbit_"),
    (r"^s_add_co_ci_", "s_addc_"),
    (r"^s_sub_co_ci_", "s_subb_"),
    (r"^s_(addk?|sub)_co_", r"s_\1_"),
    (r"^s_barrier_wait", "s_barrier"),
    (r"_nc_", "_"),
    (r"^v_add_co_ci_", "v_addc_co_"),
    (r"^v_sub(rev|)_co_ci_", r"v_subb\1_co_"),
    (r"^v_mad_co_", "v_mad_"),
    (r"^v_clz_i32_u32", "v_ffbh_u32"),
    (r"^v_ctz_i32_b32", "v_ffbl_b32"),
    (r"^v_cls_i32", "v_ffbh_i32"),
    (r"^v_dual_", "v_"),
]


def respelt(instruction):
    name, operands, options = instruction
    if name == "v_dual_cndmask_b32":
        operands = [*operands, "vcc_lo"]
    if name.startswith("v_cmpx_"):
        name, operands = name.replace("cmpx", "cmp"), ["exec_lo", *operands]
    if options.get("th") == "TH_ATOMIC_RETURN":
        options = options | {"glc": ""}
    for pattern, replacement in _RULES:
        name = re.sub(pattern, replacement, name)
    return instruction._replace(name=name, operands=operands, options=options)
