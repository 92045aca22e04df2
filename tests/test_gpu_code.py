"""The workloads' GPU source, through the real NVRTC and hipRTC, and what AMD's code objects hold."""

import functools
import os
import re

import numpy as np
import pytest
from test_workloads import SMALL

import snodes as sn
import snodes_gpu
from amd.disassembly import CodeObject
from snodes.errors import MissingExtraError

AMD = ["gfx90a", "gfx942", "gfx1100", "gfx1201"]


class Recorder:
    """A driver that keeps the source that it is given, and runs nothing."""

    name = identity = "recorder"
    device, processors, total_memory = (10, 0), 1, 1 << 30

    def __init__(self):
        self.sources, self._pinned = [], np.zeros(1 << 16, np.uint8)

    def compile(self, source):
        self.sources.append(source)
        return b""

    def launcher(self, *_):
        return lambda: None

    def allocate(self, size):
        return 256

    def allocate_pinned(self, size):
        return self._pinned.ctypes.data

    def download(self, destination, address, size):
        np.ctypeslib.as_array((np.ctypeslib.ctypes.c_char * size).from_address(destination))[:] = b"\0"

    def ignore(self, *_):
        pass

    joint_launcher = load = unload = free = free_pinned = upload = ignore
    start_download = download


@functools.cache
def sources():
    recorder = Recorder()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(snodes_gpu, "create", lambda *_: snodes_gpu.GpuBackend(recorder))
        sn.init(arch=sn.hip, offline_cache=False)
        for program, options in SMALL.values():
            program(sn, **options).step()
        sn.reset()
    assert len(recorder.sources) > 20
    return recorder.sources


def compiler(target):
    """With SNODES_NEED_COMPILERS set, as in CI, a missing compiler fails the test."""
    try:
        if target.startswith("sm_"):
            from snodes_gpu.cuda import compile_for
        else:
            from snodes_gpu.hip import compile_for
        compile_for("// Nothing.", target)
    except (MissingExtraError, RuntimeError) as error:
        if os.environ.get("SNODES_NEED_COMPILERS"):
            raise
        pytest.skip(f"no compiler for {target}: {str(error).splitlines()[0]}")
    return compile_for


def test_the_source_compiles_for_nvidia():
    compile_for = compiler("sm_90")
    assert all(compile_for(source, "sm_90").startswith(b"\x7fELF") for source in sources())


@pytest.mark.parametrize("target", AMD)
def test_the_same_source_compiles_to_sound_code_for(target):
    compile_for, float_additions, retries = compiler(target), 0, 0
    for source in sources():
        code, generated = (
            CodeObject(compile_for(source, target), target),
            source.partition("struct Arguments")[2],
        )
        for name, kernel in code.kernels.items():
            given = [
                (each[".offset"], each[".size"])
                for each in kernel[".args"]
                if each[".value_kind"] == "by_value"
            ]
            assert given == [(0, 8 * generated.count("alignas(8)"))], "the argument block"
            assert kernel[".group_segment_fixed_size"] <= 64 << 10
            assert not kernel[".vgpr_spill_count"], "registers were spilt"
            assert not [
                line
                for line in code.functions[name]
                if line.startswith(("scratch_", "buffer_load", "buffer_store"))
            ]
        text = "\n".join(line for name in code.kernels for line in code.functions[name])
        if "atomic_add_floats(" in generated or "Term<f32" in generated:
            float_additions += 1
            assert "global_atomic_add_f32" in text and "cmpswap" not in text
        if "any_in_lockstep(" in generated:
            retries += 1
            assert rereads_at_agent_scope(code, target)
    assert float_additions >= 3 and retries >= 6


def rereads_at_agent_scope(code, target):
    """Whether the last load before each claim of a slot goes past the compute unit's cache."""
    scope = {"gfx942": " sc1", "gfx1201": " scope:SCOPE_DEV"}.get(target, " glc")
    loads = []
    for lines in code.functions.values():
        for at, line in enumerate(lines):
            if claim := re.match(r"(?:flat|global)_atomic_cmpswap(?:_b32)? v\d+, (v\[\d+:\d+\])", line):
                rereads = [
                    each
                    for each in lines[:at]
                    if re.match(r"(flat|global)_load_(dword|b32) ", each) and claim[1] in each
                ]
                loads.append(rereads[-1])
    return loads and all(scope in load for load in loads)
