"""Runs a scene on every rank, and again from one process's checkpoint: solvers.py ARCH FOLDER SCENE"""

import itertools
import sys
from pathlib import Path

import numpy as np
import scenes

import snodes as sn
from snodes import distributed
from snodes.distributed.curve import Curve
from snodes.physics.particles import Particles

arch, folder, name = sys.argv[1], Path(sys.argv[2]), sys.argv[3]
rank = distributed.init(arch, default_fp=sn.f64, enable_fallback=False)
history, cuts, sort, cut = [], [], Particles.sort, Curve.cut


def watched_sort(self, removing=False):
    sort(self, removing)
    if self._partition:
        history.append((len(cuts), set(self.own("serial").tolist()), self.arrivals))


Particles.sort = watched_sort
Curve.cut = lambda self, starts: (cuts.append(starts), cut(self, starts))

scene = scenes.first_act(name)
scene[0].save(folder / "ranks.checkpoint")
found = scenes.second_act(scene)
partition = scene[0]._partition
crossed = sum(
    len({serial for serial in now - before if serial <= arrivals})
    for (cuts_before, before, arrivals), (cuts_now, now, _) in itertools.pairwise(history)
    if cuts_before == cuts_now
)
facts = {
    "crossed": partition.reduce(crossed),
    "started_empty": partition.reduce(bool(history) and not history[0][1]),
    "rebalances": len(cuts) - 2,
    "loads": partition.gather(len(scene[0]._particles.own("serial"))),
}
again = scenes.second_act(scenes.resumed(name, folder / "alone.checkpoint"))
if rank == 0:
    for stem, arrays in (("found", found), ("again", again), ("facts", facts)):
        np.savez(folder / stem, **arrays)
