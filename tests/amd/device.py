"""Joins the stand-in HSA layer to the interpreter."""

import ctypes
import gc
import os
import struct
import sys
from pathlib import Path

import numpy as np

from amd.disassembly import Disassembler
from amd.machine import Launch, Machine
from amd.memory import Space
from amd.wave import POISON, Fault

_PACKET = struct.Struct("<4x3H2x3I2I2Q")
_DESCRIPTOR = struct.Struct("<16xq28xIH")
current = None


class Device:
    def __init__(self, target, seed):
        self.target, self.machine = target, Machine(Disassembler(target), seed)
        self.fault = None
        """Until this is cleared, no kernel runs. HIP has no way to pass it on, so the tests look here."""
        self._layer = layer = ctypes.CDLL(
            str(Path(os.environ["ROCM_PATH"], "libhsa-layer.so")), ctypes.RTLD_GLOBAL
        )
        layer.layer_arena.restype, layer.layer_allocations.restype, size = (
            ctypes.c_void_p,
            ctypes.c_size_t,
            ctypes.c_size_t(),
        )
        self._base = layer.layer_arena(ctypes.byref(size))
        self._arena = np.frombuffer((ctypes.c_char * size.value).from_address(self._base), np.uint8)
        self._callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p)(self._dispatch)
        layer.layer_configure(target.encode(), self._callback)

    def _memory(self):
        edges = np.zeros(2 * self._layer.layer_allocations(None, ctypes.c_size_t(0)), np.int64)
        count = self._layer.layer_allocations(
            ctypes.c_void_p(edges.ctypes.data), ctypes.c_size_t(len(edges) // 2)
        )
        return Space("global", self._arena, self._base, edges[: 2 * count])

    def _launch(self, packet):
        team, *flat, threads, rows, planes, private, shared, descriptor, arguments = _PACKET.unpack(
            ctypes.string_at(packet, _PACKET.size)
        )
        if {*flat, rows, planes} != {1}:
            raise Fault("only grids of one dimension are emulated")
        entry, resources, wanted = _DESCRIPTOR.unpack(ctypes.string_at(descriptor, _DESCRIPTOR.size))
        # In LLVM's order: stack buffer, packet, queue, arguments, id, scratch, stack size.
        offered = [(0, 4), (packet, 2), (0, 2), (arguments, 2), (0, 2), (0, 2), (private, 1)]
        scalars = [
            x >> 32 * n & 0xFFFFFFFF
            for bit, (x, words) in enumerate(offered)
            if wanted >> bit & 1
            for n in range(words)
        ]
        count, width = resources >> 1 & 31, 32 if wanted >> 10 & 1 else 64
        assert len(scalars) == count or (width == 32 and len(scalars) < count)  # gfx1100 pads them.
        scalars += [POISON] * (count - len(scalars))
        return Launch(descriptor + entry, -(-threads // team), team, scalars, shared, private, width)

    def _dispatch(self, packet, name):
        gc.disable()  # A finaliser would call HIP again, from within this call.
        try:
            if self.fault is None:
                self.machine.run(self._launch(packet), self._memory())
        except Exception as error:
            self.fault = Fault(f"in the {self.target} kernel {name.decode().removesuffix('.kd')}: {error}")
            print(self.fault, file=sys.stderr)
        gc.enable()

    def raise_fault(self):
        fault, self.fault = self.fault, None
        if fault:
            raise fault


def start(target, seed):
    """Call this before anything uses HIP."""
    global current
    current = Device(target, seed)
