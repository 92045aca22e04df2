"""Runs a grid of workgroups. A seed decides which wavefront goes next, and for how long."""

import functools
import random
import re
from typing import NamedTuple

import numpy as np

from amd import memory, rdna, scalar, vector
from amd.wave import EXEC, LANE_NUMBERS, LANES, M0, POISON, TEMPORARY, Fault, Instruction, Wave, scalar_reader

_RESIDENT_GROUPS = 4
_LONGEST_TURN_BITS = 10


class Launch(NamedTuple):
    entry: int
    groups: int
    team: int
    scalars: list[int]
    """The first scalar registers. The workgroup's number follows them."""
    shared_bytes: int = 0
    private_bytes: int = 0
    width: int = LANES


@functools.lru_cache(4096)
def _indexed(text, roles, by):
    """A move whose `DST` or `SRC0` is so many registers further on."""
    if not (found := re.fullmatch(r"v_mov(?:rel[sd])?_b32_e32 (\w+), (\S+)", text.strip())):
        raise Fault("only moves are known to take an index")
    operands = zip(found.groups(), ("DST", "SRC0"), strict=True)
    return decode(
        "v_mov_b32_e32 " + ", ".join(f"v{int(x[1:]) + by}" if role in roles else x for x, role in operands)
    )


def _indexing(text):
    """The instructions by which a short array lives in registers."""
    name, operands, _ = Instruction.parse(text)
    if name.startswith(("v_movrels_", "v_movreld_")):
        return lambda wave: _indexed(text, "SRC0" if name[8] == "s" else "DST", wave.s[M0])(wave)
    if name == "s_set_gpr_idx_on":
        read = scalar_reader(operands[0], "b32")
        return lambda wave: setattr(wave, "indexing", (operands[1], read(wave) & 0xFF))
    return (lambda wave: setattr(wave, "indexing", None)) if name == "s_set_gpr_idx_off" else None


def decode(text):
    if run := _indexing(text):
        return run
    if " :: " in text:
        return vector.together(*map(decode, text.split(" :: ")), Instruction.parse(text).operands[0])
    instruction = rdna.respelt(Instruction.parse(text))
    if instruction.name.startswith(("s_load", "global_", "flat_", "ds_", "buffer_", "scratch_")):
        run = memory.decode(instruction)
    elif instruction.name.startswith(("s_", "v_s_")):
        run = scalar.decode(instruction) or vector.on_scalars(instruction)
    else:
        run = vector.decode(instruction)
    if run is None:
        raise Fault("unknown instruction")
    return run


class Machine:
    """`fetch` gives the text and the size of the instruction at an address."""

    def __init__(self, fetch, seed, step_limit=50_000_000):
        self._fetch, self._decoded = fetch, {}
        self.random, self.step_limit = random.Random(seed), step_limit

    def _start_group(self, launch, number, space):
        shared = memory.Space("shared", np.full(launch.shared_bytes, POISON & 0xFF, np.uint8))
        group = []
        for first in range(0, launch.team, launch.width):
            wave = Wave(launch.entry, space, shared, launch.private_bytes, launch.width)
            wave.s[: len(launch.scalars) + 5] = [*launch.scalars, number, 0, 0, 0, 0]
            wave.s[TEMPORARY + 7], wave.s[TEMPORARY + 9] = 0, number  # Where gfx12 has the group's number.
            wave.v[0] = first + LANE_NUMBERS
            wave.put(EXEC, 2, 2 ** min(launch.team - first, launch.width) - 1)
            wave.group, wave.is_waiting = group, False
            group.append(wave)
        return group

    def _turn(self, wave, most):
        """Gives how many instructions ran, and why the wave stopped if it did."""
        for count in range(1, most + 1):
            at = wave.pc
            try:
                if at not in self._decoded:
                    text, size = self._fetch(at)
                    self._decoded[at] = decode(text), size
                run, size = self._decoded[at]
                if wave.indexing and (text := self._fetch(at)[0]).strip().startswith("v_"):
                    run = _indexed(text, *wave.indexing)
                wave.pc += size
                if stop := run(wave):
                    return count, stop
            except Exception as error:
                raise Fault(f"{error}, at `{self._fetch(at)[0]}`") from error
        return most, None

    @np.errstate(all="ignore")
    def run(self, launch, space):
        pending, ready, resident, steps = list(range(launch.groups)), [], 0, 0
        self.random.shuffle(pending)
        while pending or ready:
            while pending and resident < _RESIDENT_GROUPS:
                ready += self._start_group(launch, pending.pop(), space)
                resident += 1
            wave = self.random.choice(ready)
            count, stop = self._turn(wave, 1 << self.random.randrange(_LONGEST_TURN_BITS + 1))
            if (steps := steps + count) > self.step_limit:
                raise Fault(
                    f"it is still running after {self.step_limit:,} steps, at `{self._fetch(wave.pc)[0]}`"
                )
            if stop:
                ready.remove(wave)
                wave.is_waiting = True
                if stop == scalar.END:
                    wave.group.remove(wave)
                    resident -= not wave.group
                if all(each.is_waiting for each in wave.group):
                    for each in wave.group:
                        each.is_waiting = False
                    ready += wave.group
