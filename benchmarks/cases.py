"""What is measured. A pair is a setting for a CPU, then one for a GPU."""

from typing import NamedTuple


class Case(NamedTuple):
    name: str
    workload: str
    options: dict
    target: tuple[float, float] = (0.9, 0.9)
    """Taichi's time over ours."""
    like: str | None = None
    """The case whose cost an access this one is compared with."""
    steps: int = 10
    """With more than 10 the mean step counts, not the median, so that sorting does too."""
    right: tuple[dict, dict] | None = None

    def settings(self, on_gpu):
        given = SIZES.get(self.workload, {}) | self.options
        return {key: x[on_gpu] if isinstance(x, tuple) else x for key, x in given.items()}


SIZES = {
    "activate": {"points": (1_000_000, 16_000_000)},
    "stencil": {"radius": (200, 900)},
    "mpm": {"side": (40, 100)},
    "neighbours": {"side": (32, 100)},
    "copy": {"megabytes": (256, 2048), "wide": (False, True)},
}
BINNED = {"binned": True}
CAPTURED = BINNED | {"captured": True}
FLUID = (
    {"kinetic": 0.0970013, "fall": -0.002156, "spin": -0.0162453},
    {"kinetic": 0.609684, "spin": -0.101675},
)
DRIFT = (
    {"kinetic": 0.0937545, "fall": -0.009996, "spin": -0.0162451},
    {"kinetic": 0.604990, "spin": -0.101675},
)
ELASTIC = {"kinetic": 0.0967421, "spin": -0.0162451}, {"kinetic": 0.609414, "spin": -0.101675}
DENSITY = {"density": 5.995026, "moment": 1517.276}, {"density": 6.068292, "moment": 15108.42}
COUNTS = {"total": 1_000_000, "active": 15_665_152}, {"total": 16_000_000, "active": 251_067_392}
ENERGY = {"energy": 1.704416e8, "active": 13_342_720}, {"energy": 3.451231e9, "active": 269_891_072}

STENCILS = {
    **{f"bitmasked {n}%": {"percent": n} for n in (1, 10, 100)},
    "4^3 leaves": {"leaf": 4},
    "6^3 leaves": {"leaf": 6},
    "2D": {"dim": 2, "radius": (20_000, 40_000), "thickness": (100, 200)},
    "f64": {"real": "f64"},
    "27 points": {"shape": "box"},
    "radius 2": {"shape": "wide"},
    "hash root": {"root": "hash"},
}

SPEED = [
    Case("activate", "activate", {}, (3, 2), right=COUNTS),
    Case("stencil", "stencil", {}, (10, 2.8), right=ENERGY),
    Case("mpm", "mpm", {}, (1.5, 4), right=FLUID),
    Case("mpm binned", "mpm", BINNED, (5, 9), right=FLUID),
    Case("mpm binned, drifting", "mpm", BINNED | {"motion": "drift"}, (4.5, 8), steps=50, right=DRIFT),
    Case("mpm binned, elastic", "mpm", BINNED | {"material": "elastic"}, (7, 8), right=ELASTIC),
    Case("neighbours", "neighbours", {}, (1.5, 2), right=DENSITY),
    Case("neighbours binned", "neighbours", BINNED, (4, 8), right=DENSITY),
    Case("1000 launches", "launch", {}, (5, 4), right=({"value": 11001},) * 2),
    Case("mpm binned, 4096 particles", "mpm", BINNED | {"side": 8, "repeat": 20}, (3, 3)),
    Case("mpm binned, 4096 particles, captured", "mpm", CAPTURED | {"side": 8, "repeat": 20}, (3, 7)),
    *(
        Case(f"stencil, {name}", "stencil", {"radius": (200, 400)} | options, like="stencil", steps=5)
        for name, options in STENCILS.items()
    ),
    Case("mpm binned, cubic", "mpm", BINNED | {"degree": 3}, like="mpm binned", steps=5),
    Case(
        "mpm binned, 1 a cell", "mpm", BINNED | {"per_cell": 1, "side": (80, 200)}, like="mpm binned", steps=5
    ),
    Case(
        "mpm binned, 64 a cell",
        "mpm",
        BINNED | {"per_cell": 64, "side": (20, 50)},
        like="mpm binned",
        steps=5,
    ),
    Case(
        "mpm binned, 10^6 in one cell",
        "mpm",
        BINNED | {"per_cell": 10**6, "side": 1},
        like="mpm binned",
        steps=5,
    ),
    Case("mpm binned, stirred", "mpm", BINNED | {"motion": "stir"}, like="mpm binned", steps=40),
]

IDIOMS = {
    "seed_list": (1.5, None),
    "advect": (4, 2),
    "conjugate_gradients": (8, 3.5),
    "fuse_rays": (3, 3),
    "moving_band": (2, 1.5),
    "scatter_unsorted": (2.5, 15),
    "scatter_hinted": (4, 1.5),
    "lattice_boltzmann": (1.5, 1.2),
    "gravity": (2, 1),
    "march_rays": (3, 1.5),
    "python_access": (3, 1.5),
    "numpy_round_trip": (1.2, 2.5),
}
"""The programs of `idioms.py`, with their targets. There is none where Taichi does not finish."""
MOST_SECONDS = {"seed_list": 1e-3}
"""What a step may take instead."""
LISTED_MPM, LISTED_MPM_FIRST_SECONDS = (4, 3), 10
GROWTH_COST = 3
"""The most that a whole program may take, over its time with `capacity=` given."""

START_UP = [
    Case("first step, cold", "mpm", {"material": "elastic", "side": 8}, (4, 3), steps=1),
    Case("first step, cached", "mpm", {"material": "elastic", "side": 8, "cache": True}, (3, 3), steps=1),
]


class Change(NamedTuple):
    """A case, what to change in it, and the most that its time and its memory may grow by."""

    case: Case
    change: dict
    time: float
    memory: float | None = None


SCALING = [
    Change(Case("10x the particles", "mpm", BINNED | {"side": (50, 64)}), {"side": (108, 138)}, 13, 11),
    Change(Case("10x the cells", "stencil", {"radius": (250, 400)}), {"radius": (791, 1265)}, 13, 11),
    Change(Case("1000x the empty space, stencil", "stencil", {}), {"top": 320}, 1.1),
    Change(Case("1000x the empty space, mpm", "mpm", BINNED), {"top": 160}, 1.1),
    Change(Case("one block under 128^3 pointers, not 2^3", "lone_block", {}), {"top": 128}, 2),
    Change(Case("2^20 items in a list, not an array", "items", {}), {"node": "dynamic"}, 2),
    Change(
        Case("compiling 10x the unrolled code", "unrolled", {"copies": 200}, steps=1), {"copies": 2000}, 20
    ),
]

ITEMS, MORE_ITEMS = {"count": (400_000, 4_000_000)}, {"count": (4_000_000, 40_000_000)}
LIVE, MORE_LIVE = {"live": 10_000}, {"live": 1_000_000}
OPERATIONS = [
    Change(Case("10x the appends to one list", "appends", ITEMS | {"lists": 1}), MORE_ITEMS, 13),
    Change(Case("10x the appends to 4096 lists", "appends", ITEMS), MORE_ITEMS, 13),
    Change(Case("appends to one list, not 4096", "appends", ITEMS), {"lists": 1}, 3),
    Change(Case("appends in runs of 1000, not in turn", "appends", ITEMS), {"run": 1000}, 1.5),
    Change(Case("appends to chunks of 16, not 256", "appends", ITEMS), {"chunk": 16}, 4),
    Change(Case("pops from one list, not 4096", "appends", ITEMS | {"pops": True}), {"lists": 1}, 3),
    Change(Case("10x the writes past a list's end", "far_writes", ITEMS), MORE_ITEMS, 13),
    Change(Case("one write that far past the end", "far_writes", ITEMS), {"gap": ITEMS["count"]}, 3),
    Change(Case("short lists in chunks of 2^16, not 256", "short_lists", {}), {"chunk": 2**16}, 2),
    Change(Case("activating one block, not 4096", "activations", ITEMS), {"blocks": 1}, 3),
    Change(Case("activating under a hash, not pointers", "activations", ITEMS), {"kind": "hash"}, 3),
    Change(Case("activating bits, not pointers", "activations", ITEMS), {"kind": "bitmasked"}, 3),
    Change(Case("freeing 64 blocks among 100x as many", "deactivations", LIVE), MORE_LIVE, 2),
    Change(Case("the same under a hash", "deactivations", LIVE | {"kind": "hash"}), MORE_LIVE, 2),
    Change(Case("the same with bits", "deactivations", LIVE | {"kind": "bitmasked"}), MORE_LIVE, 2),
    Change(
        Case(
            "freeing 16 MB as one block, not 4096",
            "deactivations",
            {"live": 4096, "freed": 4096, "cells": 1024},
        ),
        {"live": 1, "freed": 1, "cells": 2**22},
        2,
    ),
]

SMALL_TYPES = [
    Change(Case("stencil on f16, not f32", "stencil", {}), {"real": "f16"}, (None, 0.667)),
    Change(Case("stencil with a background", "stencil", {}), {"background": 1.5}, (1.1, 1.1)),
    Change(
        Case("activate, whose additions are atomic, with a background", "activate", {}),
        {"background": 7},
        (None, None),
    ),
]
"""Here the most time is a pair, in which None is no target."""
QUANTISED_MPM = 2
LIFE, LIFE_MOST_BYTES = Case("life", "life", {"side": (10_000, 100_000)}, steps=3), 4e9

EXAMPLES = {
    "cornell_box": (0, 20),
    "karman_vortex_street": (0, 20),
    "mandelbrot_zoom": (20, 20),
    "mciso_advanced": (20, 20),
    "mpm88": (20, 0),
    "mpm99": (20, 20),
    "mpm128": (20, 20),
    "mpm3d": (0, 20),
    "nbody": (10, 20),
    "pbf2d": (20, 20),
    "physarum": (20, 20),
    "snow_phaseField": (10, 20),
    "stable_fluid": (0, 20),
    "taichi_sparse": (20, 20),
    "two_stream_instability": (20, 20),
    "vortex_rings": (10, 20),
}
"""Taichi's own, with how many frames to time. With none, it is not timed there."""
EXAMPLES_MEAN, EXAMPLES_LEAST = (3, 2), 0.9
STEADY_EXAMPLES = """
    laplace mciso_advanced mgpcg mgpcg_advanced fullscreen taichi_bitmasked taichi_dynamic
    taichi_sparse fractal3d_ggui mass_spring_game_ggui simple_uv taichi_logo rasterizer fractal
    karman_vortex_street laplace_equation mandelbrot_zoom mass_spring_game
    snow_phaseField waterwave
""".split()  # noqa: SIM905
"""Those whose start is not random, and that need neither the mouse nor the clock."""
DRAWING = Case("a million lit particles at 1280 x 720", "lit_particles", {"count": 1_000_000})
DRAWING_MOST_SECONDS = 0.01

VOLUME_TARGETS = {
    **dict.fromkeys(["from_mesh", "from_particles", "smooth", "offset", "resample", "cast", "sample"], 3),
    **dict.fromkeys(["union", "intersection", "difference", "read", "write"], 0.5),
    "to_mesh": 2,
}
"""OpenVDB's time over ours, or for sampling Warp's."""
VOLUME_MOST_SECONDS = {
    "mesh to level set": 0.1,
    "meshing": 0.02,
    "meshing, with the copy to the host": 0.02,
    "1920 x 1080 rays": 0.003,
    "fusing a depth frame": 0.0005,
}
VOLUME_GROWTH, POISSON_MOST_ITERATIONS = 13, 20

SOLVERS = [
    (Case("MPM, elastic", "falling_cube", {"side": (40, 100), "repeat": (1, 20)}), 2000),
    (Case("MPM, elastic, very large", "falling_cube", {"side": (80, 293)}), None),
    (Case("SPH, SPHERIC 2", "dam_break", {"spacing": (0.025, 0.006), "repeat": (1, 10)}, steps=50), 200),
]
"""With the millions of particle-steps a second to reach on an H100."""

LAYOUTS = {
    "pointer > pointer > dense 2^3": {"leaf": 2, "top": 64},
    "pointer > pointer > dense 4^3": {"leaf": 4},
    "pointer > pointer > dense 6^3": {"leaf": 6},
    "pointer > pointer > dense 8^3": {},
    "pointer > pointer > dense 16^3": {"leaf": 16},
    "pointer > pointer > bitmasked 8^3": {"percent": 100},
    "hash > dense 8^3": {"root": "hash"},
}

GRADIENT_TAPED, GRADIENT_FIRST_CALL = 2, 3
GRADIENT_MOST_TIMES, GRADIENT_MOST_BYTES = 8, 16e9
"""Of the solver on a GPU, against the run alone."""
