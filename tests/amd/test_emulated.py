"""What only the emulator can check: that faults are caught, and that the driver reports them."""

import re

import pytest

import snodes as sn
import snodes_gpu
from amd import device
from amd.wave import Fault
from snodes import selftest
from snodes.ir.statements import Variable, block, int32, leave, when
from snodes.layout.kinds import pointer
from snodes.runtime.session import session

INTERLEAVINGS = 20
"""One of these shows a planted race about half the time."""
pytestmark = [
    pytest.mark.core,
    pytest.mark.skipif(not device.current, reason="no emulated GPU; run `make test-amd`"),
]


@pytest.fixture(autouse=True)
def _patience(monkeypatch):
    monkeypatch.setattr(device.current.machine, "step_limit", 300_000)


def outcome(check):
    try:
        try:
            return "agrees" if selftest.agrees(check, 1000, arch=sn.hip) else "wrong"
        finally:
            device.current.raise_fault()
    except (Fault, sn.RunError) as error:
        return str(error)


def edit_source(monkeypatch, edit):
    original = snodes_gpu.print_module
    monkeypatch.setattr(snodes_gpu, "print_module", lambda *given: edit(original(*given)))


def test_with_nothing_planted_the_checks_agree():
    assert [outcome(selftest.activation), outcome(selftest.reductions)] == ["agrees"] * 2


def test_a_spin_lock_in_activation_is_caught(monkeypatch):
    def claim_under_a_lock(link, step):
        slot = Variable(int32(-1))
        with block("loop") as spin:
            slot.set(link.atomic("exchange", int32(-1)))
            with when(slot >= 0):
                leave(spin)
        with when(slot == 0):
            slot.set(step.level.pool.take(step.coordinates))
        link.atomic("exchange", slot.get())
        return slot.get()

    monkeypatch.setattr(pointer, "claim", claim_under_a_lock)
    assert re.search(r"kernel task0: it is still running", outcome(selftest.activation))


def test_a_ballot_mask_of_half_the_lanes_is_caught(monkeypatch):
    ballot = f"({'u32' if device.current.target.startswith('gfx9') else 'u16'})__ballot(condition) != 0"
    edit_source(monkeypatch, lambda source: source.replace("__any(condition)", ballot))
    assert any(outcome(selftest.activation) != "agrees" for _ in range(INTERLEAVINGS))


def test_a_dropped_barrier_is_caught(monkeypatch):
    edit_source(monkeypatch, lambda source: "".join(source.rpartition("__syncthreads();")[::2]))
    assert any(outcome(selftest.reductions) == "wrong" for _ in range(INTERLEAVINGS))


def test_an_access_outside_any_allocation_names_the_kernel(monkeypatch):
    edit_source(monkeypatch, lambda source: re.sub(r"(const pointer p\d+ = given.p\d+)", r"\1 - 8", source))
    assert re.search(r"kernel task\d: .* outside any allocation", outcome(selftest.errors))


def test_fresh_memory_is_poisoned():
    sn.init(sn.hip, enable_fallback=False)
    backend, words = session().backend, sn.ndarray(sn.u8, 16).to_numpy()
    assert not words.any()
    backend.download(backend.allocate(16), words)
    assert (words == 0xCD).all()


def test_the_driver_names_what_failed():
    with pytest.raises(sn.BackendError, match="no device 1: 1 can be seen"):
        sn.init(sn.hip, device=1, enable_fallback=False)
    sn.init(sn.hip, enable_fallback=False)
    with pytest.raises(MemoryError):
        session().backend.allocate(1 << 50)
    with pytest.raises(sn.BackendError, match="undeclared identifier"):
        session().backend.compile("int x = missing;")
    with pytest.raises(sn.BackendError, match="hipModuleLoadData failed with hipError"):
        session().backend.load(bytes(4096))
