"""Living beside other GPU libraries: on the emulator, or with a vendor's calls replaced by a record."""

import enum
import gc
import os
import shutil
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from helpers import run_script

import snodes as sn
import snodes_gpu
from amd import device
from snodes.runtime.session import session
from snodes.runtime.tensors import Tensor, _open

OK = enum.IntEnum("Status", {"SUCCESS": 0}).SUCCESS
emulated = pytest.mark.skipif(not device.current, reason="no emulated GPU; run `make test-amd`")
pytestmark = pytest.mark.core


@pytest.fixture
def card(monkeypatch):
    """Sets up an NVIDIA card with a driver and an NVRTC, and gives the record of the driver's calls."""
    pytest.importorskip("cuda.bindings")
    from snodes_gpu import cuda as module

    def set_up(capability=90, driver=13000, compiler=13):
        cuda, nvrtc = Mock(), Mock()
        answers = {"cuInit": (), "cuDeviceGetCount": [1], "cuDeviceGet": [0], "cuDriverGetVersion": [driver]}
        answers |= {"cuDevicePrimaryCtxRetain": [7], "cuDeviceGetName": [b"card"], "cuDeviceTotalMem": [1]}
        for name, values in (answers | {"cuCtxSetCurrent": (), "cuMemAlloc": [256]}).items():
            getattr(cuda, name).return_value = OK, *values
        cuda.cuDeviceGetAttribute.side_effect = [(OK, x) for x in (*divmod(capability, 10), 1)]
        nvrtc.nvrtcVersion.return_value = OK, compiler, 0
        nvrtc.nvrtcGetSupportedArchs.return_value = OK, [52, 61, 70] * (compiler < 13) + [75, 90]
        monkeypatch.setattr(module, "cuda", cuda)
        monkeypatch.setattr(module, "nvrtc", nvrtc)
        return cuda

    return set_up


@pytest.mark.parametrize(
    ("machine", "advice"),
    [
        ({"capability": 61}, r"sm_61; pip install .snodes\[cuda12\]"),
        ({"driver": 12040}, r"only for CUDA 12; update the driver, or pip install .snodes\[cuda12\]"),
        ({"driver": 11080, "compiler": 12}, "only for CUDA 11; update the driver$"),
        ({"capability": 35, "compiler": 12}, "too old"),
        ({"capability": 150}, "upgrade NVRTC"),
    ],
)
def test_a_card_that_cannot_work_is_found_in_time_to_fall_back(card, machine, advice):
    card(**machine)
    with pytest.warns(UserWarning, match=advice):
        sn.init(sn.cuda)
    assert session().arch == "cpu"


def test_an_old_card_works_with_cuda_12_and_its_options_are_in_the_key(card):
    card(capability=61, driver=12040, compiler=12)
    identity = snodes_gpu.create("cuda", None, 0).identity
    assert "sm_61" in identity and "--ftz" in identity


@pytest.mark.parametrize(("theirs", "switches"), [(7, []), (0, [7]), (9, [7, 9])])
def test_another_librarys_context_is_put_back(card, theirs, switches):
    cuda = card()
    cuda.cuCtxGetCurrent.return_value = OK, theirs
    assert snodes_gpu.create("cuda", None, 0).allocate(8) == 256
    assert [call.args[0] for call in cuda.cuCtxSetCurrent.mock_calls] == switches


def test_a_binary_outlives_its_module():
    driver, binary = Mock(load=lambda _: 1), bytes(range(100))
    alone = sys.getrefcount(binary)
    module = snodes_gpu.GpuBackend(driver).load(binary)
    assert sys.getrefcount(binary) > alone
    del module
    gc.collect()
    assert driver.unload.called and sys.getrefcount(binary) == alone


@pytest.fixture
def hip():
    sn.init(sn.hip, enable_fallback=False)
    return sys.modules["snodes_gpu.hip"].hip


@emulated
def test_another_librarys_device_is_put_back(hip, monkeypatch):
    chosen, success = [], hip.hipError_t.hipSuccess
    monkeypatch.setattr(hip, "hipGetDevice", lambda: (success, 3))
    monkeypatch.setattr(hip, "hipSetDevice", lambda n: (chosen.append(n) or success,))
    session().backend.wait()
    assert chosen == [0, 3]


@emulated
def test_an_error_that_we_handle_is_not_left_for_others(hip):
    with pytest.raises(MemoryError):
        session().backend.allocate(1 << 50)
    assert hip.hipPeekAtLastError()[0] == hip.hipError_t.hipSuccess
    assert "-munsafe-fp-atomics" in session().backend.identity


@emulated
def test_no_device_may_mean_a_card_that_rocm_does_not_know(hip, monkeypatch):
    monkeypatch.setattr(hip, "hipGetDeviceCount", lambda: (hip.hipError_t.hipErrorNoDevice, 0))
    with pytest.raises(sn.BackendError, match="this ROCm knows the card"):
        sn.init(sn.hip, enable_fallback=False)


class Labelled:
    """Says of any memory that it is the card's own, as CuPy does."""

    def __init__(self, address):
        self.array = Tensor(address, np.dtype("f4"), (8,), (4,)).view()

    def __dlpack_device__(self):
        return session().backend.device

    def __dlpack__(self, stream=None, **options):
        capsule = self.array.__dlpack__(**options)
        _open(capsule)[0].device[:] = session().backend.device
        return capsule


@sn.kernel
def bump(a: sn.types.ndarray()):
    for n in range(80):
        a[n % 8] += 1


@emulated
@pytest.mark.parametrize("kind", ["plain", "fine-grained", "host"])
def test_only_plain_memory_is_worked_on_in_place(hip, monkeypatch, kind):
    backend, copies = session().backend, []
    if kind == "host":
        address = int(hip.hipHostMalloc(32, 0)[1])
    else:
        address = int(hip.hipExtMallocWithFlags(32, int(kind != "plain"))[1])
    given, original = Labelled(address), Tensor.on_host
    given.array[:] = 1  # The emulator's memory is the host's.
    monkeypatch.setattr(Tensor, "on_host", lambda *x, **named: copies.append(1) or original(*x, **named))
    bump(given)
    assert (given.array == 11).all() and bool(copies) == (kind != "plain") == (not backend.is_plain(address))


@emulated
@pytest.mark.parametrize("order", ["torch first", "torch later", "another later"])
def test_a_process_has_one_runtime_or_refuses_tensors(tmp_path, order):
    (folder := tmp_path / ("other" if order == "another later" else "torch") / "lib").mkdir(parents=True)
    (folder.parent / "__init__.py").write_text(f"import ctypes; ctypes.CDLL('{folder}/libamdhip64.so')")
    shutil.copy(Path(os.environ["ROCM_PATH"], "lib", "libamdhip64.so"), folder)
    script = f"""
        import snodes as sn
        {"import torch" * (order == "torch first")}
        sn.init(sn.hip, enable_fallback=False)
        import {folder.parent.name}
        from snodes_gpu import runtimes
        from snodes.runtime.tensors import borrow
        try:
            borrow(sn.ndarray(sn.f32, 4))
            print(*runtimes.loaded())
        except sn.BackendError as error:
            print(error)
    """
    printed, _ = run_script(tmp_path / "both.py", script)
    assert printed.startswith("two HIP runtimes" if order == "another later" else str(folder))
