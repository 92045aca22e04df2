"""Keeps free bodies out of walls and of each other, by sequential impulses with no bounce.

Points on a free body's skin are measured against every other shape. Each eighth of the body keeps its nearest
point to each, so a pair has few contacts, and every rank finds the same ones. A contact counts from a little
way off, and lets the bodies come just close enough to touch, so none passes through a thin wall.
"""

import math
from typing import Any

import numpy as np

import snodes as sn
from snodes.physics.checks import Calls
from snodes.physics.clocks import Clock
from snodes.physics.dynamics import VECTOR, Dynamics, inertia_of, widened

_SWEEPS, _PROJECTIONS = 12, 3
_AFAR = 100
"""From so many of its sizes below, the nearest point of a body is its lowest."""
_CLEARANCE = 0.03
"""In spacings. Bodies rest this far apart, so that no point strays through a thin one."""
_EASING = 0.05
"""The share of an overlap that one step undoes. It moves the body and leaves its velocity alone."""


class Contacts:
    """The free bodies are the first of the `dynamics`."""

    def __init__(self, dynamics: Dynamics, clock: Clock, spacing: float) -> None:
        self._state, self._clock, self._spacing = dynamics.state, clock, spacing
        self._shapes = tuple((each.slot, each.survey.shape) for each in dynamics.rigids if each.has_shape)
        # Of two points that are equally near, the later wins, and that is the one that steadies more.
        skins = [x.skin[np.argsort(np.linalg.norm(x.skin, axis=1))] for x in dynamics.rigids if x.is_free]
        self._n, self._others, arms = skins[0].shape[1], len(dynamics.rigids), np.concatenate(skins)
        self._points: Any = sn.types.struct(arm=VECTOR, owner=sn.i32).field(shape=len(arms))
        owners = np.repeat(np.arange(len(skins), dtype=np.int32), [*map(len, skins)])
        self._points.from_numpy({"arm": np.pad(arms, [(0, 0), (0, 3 - self._n)]), "owner": owners})
        size = len(skins) * self._others * 8
        self._nearest, self._live = sn.field(sn.i64, shape=size), sn.field(sn.i32, shape=size)
        contact = sn.types.struct(at=VECTOR, normal=VECTOR, gap=sn.f64, push=sn.f64, rub=VECTOR)
        self._found: Any = contact.field(shape=size)

    def calls(self) -> Calls:
        return [(self._search, False), (self._search, True), (self._resolve,)]

    @sn.kernel
    def _search(self, records: int) -> None:
        """The first pass finds which points are nearest, and in the second those record their contacts."""
        for p in range(self._points.shape[0]):
            arm, a = self._points.arm[p], self._points.owner[p]
            eighth = int(arm.x > 0) + 2 * int(arm.y > 0) + 4 * int(arm.z > 0)
            for b in range(self._others):
                row = (a * self._others + b) * 8 + eighth
                if a != b and (not records or self._nearest[row] & 0x7FFFFFFF == p + 1):
                    self._try(p, a, b, row, records)

    @sn.func
    def _surface(self, b: Any, x: Any) -> Any:
        """As a shape's, of a body where it is now."""
        turn, gap, outward = self._state.turn[b], math.inf, sn.Vector.zero(float, self._n)
        arm = sn.cast((turn.transpose() @ (x - self._state.position[b]))[: self._n], float)
        for slot, shape in sn.static(self._shapes):
            if b == slot:
                gap, outward = shape._surface(arm)
        return gap, (turn @ widened(outward)).normalized(1e-30)

    @sn.func
    def _try(self, p: Any, a: Any, b: Any, row: Any, records: Any) -> None:
        """A wheel would bump from one point to the next, so a contact slides to where the body is lowest."""
        x = self._state.position[a] + self._state.turn[a] @ self._points.arm[p]
        gap, normal = self._surface(b, x)
        if records:
            near = x - _AFAR * self._state.reach[a] * normal
            for attempt in range(2 * _PROJECTIONS):
                if attempt == _PROJECTIONS:
                    near = x + (near - x) * sn.min(self._spacing / (near - x).norm(1e-30), 1)
                height, outward = self._surface(a, near)
                near -= height * outward
            nearer, facing = self._surface(b, near)
            if nearer < gap - 1e-6 * self._spacing and abs(self._surface(a, near)[0]) < 0.01 * self._spacing:
                x, gap, normal = near, nearer, facing
            self._found.at[row], self._found.normal[row], self._found.gap[row] = (
                x,
                normal,
                gap - _CLEARANCE * self._spacing,
            )
        elif gap < self._spacing:
            closeness = sn.cast(sn.min(1 - gap / self._spacing, 1000) * 2**16, sn.i64)
            sn.atomic_max(self._nearest[row], (closeness << 32) + p + 1)

    @sn.func
    def _yielding(self, b: Any, at: Any, impulse: Any) -> Any:
        """How much an impulse at a point would change a body's velocity and spin."""
        body = self._state[b]
        twist = (at - body.position).cross(impulse) * body.turns
        return impulse * body.slides / sn.max(body.mass, 1e-30), inertia_of(body, 0).inverse() @ twist

    @sn.func
    def _softness(self, pair: Any, at: Any, along: Any) -> Any:
        total = sn.cast(1e-30, sn.f64)
        for side in range(2):
            faster, quicker = self._yielding(pair[side], at, along)
            total += (faster + quicker.cross(at - self._state.position[pair[side]])).dot(along)
        return total

    @sn.func
    def _parting(self, pair: Any, at: Any) -> Any:
        a, b = self._state[pair[0]], self._state[pair[1]]
        return a.velocity + a.spin.cross(at - a.position) - b.velocity - b.spin.cross(at - b.position)

    @sn.func
    def _strike(self, pair: Any, at: Any, impulse: Any) -> None:
        for side in range(2):
            faster, quicker = self._yielding(pair[side], at, (1 - 2 * side) * impulse)
            self._state.velocity[pair[side]] += faster
            self._state.spin[pair[side]] += quicker

    @sn.kernel
    def _resolve(self) -> None:
        sn.loop_config(serialize=True)
        for _ in range(1):
            count, dt = 0, self._clock.longest_next()
            for row in range(self._nearest.shape[0]):
                if self._nearest[row] != 0 and self._clock.step.is_live[None]:
                    self._live[count], self._found.push[row], self._found.rub[row] = row, 0, VECTOR(0)
                    count += 1
                self._nearest[row] = 0
            for turn in range(_SWEEPS * count):
                self._relax(self._live[turn % count], dt, turn >= (_SWEEPS - 1) * count)

    @sn.func
    def _relax(self, row: Any, dt: Any, is_last: Any) -> None:
        contact, pair = self._found[row], sn.Vector([row // 8 // self._others, row // 8 % self._others])
        at, normal, a, b = contact.at, contact.normal, self._state[pair[0]], self._state[pair[1]]
        softness = self._softness(pair, at, normal)
        if softness * a.mass > 1e-6:  # Or the contact is along a way that is locked.
            closing = -self._parting(pair, at).dot(normal) - sn.max(contact.gap, 0) / dt
            push = sn.max(contact.push + closing / softness, 0)
            self._strike(pair, at, (push - contact.push) * normal)
            sliding = self._parting(pair, at)
            sliding -= sliding.dot(normal) * normal
            rub = contact.rub - sliding / self._softness(pair, at, sliding.normalized(1e-30))
            friction = sn.select(b.mass > 0, (a.friction + b.friction) / 2, a.friction)
            rub *= sn.min(friction * push / rub.norm(1e-30), 1)
            self._strike(pair, at, rub - contact.rub)
            self._found.push[row], self._found.rub[row] = push, rub
            if is_last and contact.gap < 0:
                share = a.slides / (a.mass * softness)
                self._state.position[pair[0]] -= _EASING * contact.gap * share * normal
