"""The interpreter against NumPy, on assembly text. These need no toolchain."""

import numpy as np
import pytest

from amd.machine import Launch, Machine
from amd.memory import Space
from amd.wave import Fault

BASE, ROW = 1 << 40, 512
RNG = np.random.default_rng(0)
A, B, C = RNG.integers(0, 2**32, (3, 64), dtype=np.uint32)
X, Y, Z = RNG.normal(0, 100, (3, 64)).astype(np.float32)
WIDE = A.astype(np.uint64) << 32 | B
LANE = np.arange(64)


def execute(lines, data, team=64, groups=1, seed=0, step_limit=10_000, width=64):
    """s[0:1] holds the data's address, s2 the group's number and v0 the thread's."""
    program = [line.strip() for line in lines.split(";")]
    machine = Machine(lambda at: (program[at // 4], 4), seed, step_limit)
    machine.run(
        Launch(0, groups, team, [0, BASE >> 32], 1024, 16, width),
        Space("global", data.reshape(-1).view(np.uint8), BASE),
    )
    return data


def compute(lines, dtype, *inputs):
    """The inputs arrive in v[2:3], v[4:5] and v[6:7], and the result leaves in v[8:9]."""
    data = np.zeros((4, 64), np.uint64)
    for row, values in zip(data, inputs, strict=False):
        row[:] = values.view(f"u{values.itemsize}")
    loads = "".join(
        f"global_load_dwordx2 v[{2 * n + 2}:{2 * n + 3}], v1, s[0:1] offset:{ROW * n};" for n in range(3)
    )
    store = f"s_mov_b64 exec, -1; global_store_dwordx2 v1, v[8:9], s[0:1] offset:{3 * ROW}; s_endpgm"
    return (
        execute(f"v_lshlrev_b32_e32 v1, 3, v0; {loads} {lines}; {store}", data)[3]
        .astype(f"u{dtype.itemsize}")
        .view(dtype)
    )


CASES = {
    "v_add_co_u32_e32 v8, vcc, v2, v4; v_addc_co_u32_e32 v9, vcc, v3, v5, vcc": (
        WIDE + WIDE[::-1],
        WIDE,
        WIDE[::-1],
    ),
    "v_sub_co_u32_e64 v8, s[4:5], v2, v4; v_subb_co_u32_e64 v9, vcc, v3, v5, s[4:5]": (WIDE - A, WIDE, A),
    "v_mad_i64_i32 v[8:9], vcc, v2, -3, v[4:5]": (A.view("i4") * np.int64(-3) + WIDE.view("i8"), A, WIDE),
    "v_mul_hi_u32 v8, v2, v4": ((A.astype("u8") * B >> 32).astype("u4"), A, B),
    "v_mul_i32_i24_e32 v8, v2, v4": ((A.view("i4") >> 8) * (B.view("i4") >> 8), A >> 8, B >> 8),
    "v_ashrrev_i64 v[8:9], v2, v[4:5]": (WIDE.view("i8") >> (A % 64).astype("i8"), A, WIDE),
    "v_bfe_i32 v8, v2, 8, 8": (A.view("i1")[1::4].astype("i4"), A),
    "v_alignbit_b32 v8, v2, v4, 12": ((WIDE >> 12).astype("u4"), A, B),
    "s_mov_b32 s4, 0x10203; v_perm_b32 v8, v2, v4, s4": (B.byteswap(), A, B),
    "v_ffbh_u32_e32 v8, v2": (
        np.array([32 - int(x).bit_length() for x in A >> LANE // 4], "i4"),
        (A >> LANE // 4).astype("u4"),
    ),
    "v_add_u32_sdwa v8, sext(v2), v4 dst_sel:DWORD src0_sel:BYTE_2 src1_sel:WORD_1": (
        A.view("i1")[2::4] + (B >> 16).astype("i4"),
        A,
        B,
    ),
    "v_fma_f32 v8, -v2, |v4|, v6": ((Z - X.astype("f8") * abs(Y)).astype("f4"), X, Y, Z),
    "v_med3_f32 v8, v2, v4, v6": (np.median([X, Y, Z], axis=0), X, Y, Z),
    "v_cvt_u32_f32_e32 v8, v2": (np.maximum(X, 0).astype("u4"), X),
    "v_cvt_f64_f32_e32 v[8:9], v2; v_mul_f64 v[8:9], v[8:9], 0x40080000": (X.astype("f8") * 3, X),
    "v_mov_b32_e32 v3, v6; v_pk_mul_f32 v[8:9], v[2:3], v[4:5] op_sel:[1,0] op_sel_hi:[0,0] neg_hi:[1,0]": (
        np.stack([Z * Y, -X * Y], axis=1).view("u8")[:, 0],
        X,
        Y,
        Z,
    ),
    "v_cmp_ngt_f32_e32 vcc, v2, v4; v_cndmask_b32_e32 v8, v4, v2, vcc": (np.minimum(X, Y), X, Y),
    "v_cmp_class_f32_e64 vcc, v2, 8; v_cndmask_b32_e64 v8, 0, 1, vcc": ((X < 0).astype("u4"), X),
    "v_mov_b32_e32 v8, 77; v_cmp_lt_u32_e32 vcc, v2, v4; s_and_saveexec_b64 s[4:5], vcc;"
    "v_mbcnt_lo_u32_b32 v8, exec_lo, 0; v_mbcnt_hi_u32_b32 v8, exec_hi, v8": (
        np.where(A < B, np.cumsum(A < B) - 1, 77).astype("u4"),
        A,
        B,
    ),
    "v_readlane_b32 s4, v2, 40; s_add_u32 s5, s4, -1; s_addc_u32 s5, s5, 0;"
    "s_ashr_i32 s5, s5, 4; v_mov_b32_e32 v8, s5": (
        np.full(64, A.view("i4")[40] >> 4),
        A,
    ),
    "v_mov_b32_e32 v8, 0; s_movk_i32 s4, 0xfffb; v_add_u32_e32 v8, v2, v8; s_addk_i32 s4, 1;"
    "s_cmp_lt_i32 s4, 0;"
    "s_cbranch_scc1 65532": (5 * A, A),
    "ds_write2_b32 v1, v2, v4 offset1:1; v_xor_b32_e32 v9, 8, v1; ds_read_b64 v[8:9], v9": (
        (B.astype("u8") << 32 | A)[LANE ^ 1],
        A,
        B,
    ),
    "s_mov_b32 s32, 4; scratch_store_dword off, v2, s32 offset:4; s_movk_i32 s32, 0x200;"
    "buffer_load_dword v8, off, s[0:3], s32": (A, A),
    "s_mov_b32 s4, 2; s_set_gpr_idx_on s4, gpr_idx(SRC0); v_mov_b32_e32 v9, v2; s_set_gpr_idx_off;"
    "s_set_gpr_idx_on s4, gpr_idx(DST); v_mov_b32_e32 v6, v9; s_set_gpr_idx_off": (B, A, B),
    "v_mov_b32_e32 v9, 0; global_atomic_add v8, v9, v4, s[0:1] glc": (
        np.cumsum(np.append(A[0], B[:-1]), dtype="u4"),
        A,
        B,
    ),
}


@pytest.mark.parametrize("lines", CASES, ids=[lines[:40] for lines in CASES])
def test_instructions_agree_with_numpy(lines):
    expected, *inputs = CASES[lines]
    np.testing.assert_array_equal(compute(lines, expected.dtype, *inputs), expected)


RDNA_CASES = {
    "v_dual_mov_b32 v2, v4 :: v_dual_add_nc_u32 v3, v2, v4; v_sub_nc_u32_e32 v8, v3, v2": A,
    "ds_write_b32 v1, v2; ds_cmpst_rtn_b32 v3, v1, v2, v4; ds_read_b32 v8, v1": B,
    "ds_write_b32 v1, v2; ds_xor_b32 v1, v4; ds_read_b32 v8, v1": A ^ B,
    "ds_write_b32 v1, v2; ds_max_u32 v1, v4; ds_read_b32 v8, v1": np.maximum(A, B),
    "v_xor_b32_e32 v3, 1, v0; v_lshlrev_b32_e32 v3, 2, v3; ds_bpermute_b32 v8, v3, v2": A[np.arange(64) ^ 1],
    "s_mov_b32 m0, 2; v_movrels_b32_e32 v9, v2; v_movreld_b32_e32 v6, v9": B,
    "v_mov_b32_e32 v8, 7; v_cmpx_lt_u32_e64 v2, v4; v_mov_b32_e32 v8, v2": np.where(A < B, A, 7),
    "v_cmp_lt_u32_e32 vcc_lo, v2, v4; v_dual_cndmask_b32 v8, v2, v4 :: v_dual_mov_b32 v9, 0": np.maximum(
        A, B
    ),
    "v_add_co_u32 v8, s4, v2, v4; v_add_co_ci_u32_e64 v8, null, 0, 0, s4": A + B < A,
    "v_mov_b32_e32 v8, v2; v_add_nc_u16 v8, v2, v4": A & 0xFFFF0000 | (A + B) & 0xFFFF,
    "s_mov_b32 vcc_hi, 1; s_mov_b32 vcc_lo, 0; v_mov_b32_e32 v8, 1; s_cbranch_vccz 1; v_mov_b32_e32 v8, 2": 1,
    "s_cvt_f32_i32 s4, 3; s_fmac_f32 s4, s4, 2.0; s_cmp_gt_f32 s4, 4.0; s_cvt_i32_f32 s4, s4;"
    "s_cselect_b32 s4, s4, 0; v_mov_b32_e32 v8, s4": 9,
    "ds_store_b32 v1, v2; ds_cmpstore_rtn_b32 v3, v1, v4, v2; ds_load_b32 v8, v1": B,
    "v_readlane_b32 s4, v0, 33; v_and_b32_e64 v8, s4, 31": 1,
}


@pytest.mark.parametrize("lines", RDNA_CASES, ids=[lines[:40] for lines in RDNA_CASES])
def test_two_narrow_wavefronts_agree_with_numpy(lines):
    data = np.stack([A, B, C]).astype(np.uint64)
    loads = "global_load_b32 v2, v1, s[0:1]; global_load_b32 v4, v1, s[0:1] offset:512"
    store = "s_mov_b32 exec_lo, -1; global_store_b32 v1, v8, s[0:1] offset:1024; s_endpgm"
    execute(f"v_lshlrev_b32_e32 v1, 3, v0; {loads}; {lines}; {store}", data, width=32)
    np.testing.assert_array_equal(data[2], RDNA_CASES[lines])


def test_a_seed_decides_the_interleaving_and_a_barrier_orders_it():
    def swapped(barrier, seed):
        lines = f"""v_lshlrev_b32_e32 v1, 2, v0; ds_write_b32 v1, v0; {barrier}; v_xor_b32_e32 v2, 0x100, v1;
            ds_read_b32 v2, v2; global_store_dword v1, v2, s[0:1]; s_endpgm"""
        return execute(lines, np.zeros(128, "u4"), team=128, seed=seed).tolist()

    assert all(swapped("s_barrier", seed) == [n ^ 64 for n in range(128)] for seed in range(20))
    racing = [swapped("s_nop 0", seed) for seed in range(20)]
    assert racing == [swapped("s_nop 0", seed) for seed in range(20)]
    assert {0xCDCDCDCD, 64} == {each[0] for each in racing}


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("v_mfma_f32_4x4x1f32 a[0:3], v0, v1, a[0:3]", "unknown instruction, at `v_mfma"),
        ("v_mov_b32_e32 v1, v0 row_shr:1", "unknown modifier row_shr"),
        ("global_load_dword v1, v0, s[0:1]", "outside any allocation of global memory"),
        ("ds_write_b32 v0, v0 offset:1000", "outside any allocation of shared memory"),
        ("s_branch 65535", "still running after 10,000 steps"),
    ],
)
def test_what_must_not_happen_is_a_fault(lines, message):
    with pytest.raises(Fault, match=message):
        execute(lines, np.zeros(16, "u4"))


def test_a_fence_changes_nothing():
    fences = "buffer_wbl2 sc1; buffer_inv sc1; buffer_wbl2; buffer_invl2; buffer_wbinvl1_vol"
    assert (compute(f"v_mov_b32_e32 v8, v2; {fences}", A.dtype, A) == A).all()
