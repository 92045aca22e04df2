"""The tools for volumes, beside OpenVDB's and Warp's. The mesh is outside data."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
import volume_tools
from cases import POISSON_MOST_ITERATIONS, VOLUME_GROWTH, VOLUME_MOST_SECONDS, VOLUME_TARGETS
from report import at_most, milliseconds, verdict
from volume_tools import answer, best, tools

import snodes as sn
from snodes import volumes
from snodes.io.meshes import read_triangles

PEER = Path(__file__).parents[1] / ".openvdb" / "peer"


@pytest.fixture(autouse=True)
def _device(arch):
    sn.init(arch=arch, enable_fallback=False)
    yield
    sn.reset()


@pytest.fixture
def corners(request):
    if not (path := request.config.getoption("mesh")).exists():
        pytest.skip(f"there is no {path}; see --mesh")
    return np.array(read_triangles(path), float)


def add(tables, name, ours, theirs):
    times = {"snodes, ms": milliseconds(ours), "Peer, ms": milliseconds(theirs)}
    tables["Volumes"].append({"Tool": name, **times, **verdict(theirs / ours, VOLUME_TARGETS[name])})


def test_beside_openvdb(corners, arch, tables, tmp_path):
    if arch != "cpu" or not PEER.exists():
        pytest.skip("it needs the CPU, and `make .openvdb/peer`")
    voxel, ours = tools(corners, 256, tmp_path)
    vertices, triangles = np.unique(corners.reshape(-1, 3), axis=0, return_inverse=True)
    inputs = {"vertices": vertices.astype("f4"), "triangles": triangles.astype("u4")}
    inputs |= {"origins": volume_tools.ray_origins(1024, 1024), "particles": volume_tools.particles(10**6)}
    for name, array in inputs.items():
        array.tofile(tmp_path / name)
    printed = subprocess.run(
        [PEER, tmp_path, repr(float(voxel))], capture_output=True, check=True, text=True
    ).stdout
    for name, seconds, theirs in map(str.split, printed.splitlines()):
        result, time = best(ours[name])
        assert answer(result) == pytest.approx(
            float(theirs), rel=0.03 if name == "from_particles" else 0.01
        ), name
        add(tables, name, time, float(seconds))


def test_sampling_beside_warp(corners, arch, tables, tmp_path):
    if arch != "cpu":
        pytest.skip("it needs the CPU")
    wp, (voxel, ours) = pytest.importorskip("warp"), tools(corners, 256, tmp_path)
    volumes.write(tmp_path / "a.nvdb", ours["from_mesh"]())
    with open(tmp_path / "a.nvdb", "rb") as file:
        grid = wp.Volume.load_from_nvdb(file, device="cpu")

    @wp.kernel
    def sample(grid: wp.uint64, points: wp.array(dtype=wp.vec3), out: wp.array(dtype=float)):
        n = wp.tid()
        out[n] = wp.volume_sample_f(grid, wp.volume_world_to_index(grid, points[n]), wp.Volume.LINEAR)

    points = wp.array(volume_tools.near(corners, voxel, 10**6), wp.vec3, device="cpu")
    out = wp.zeros(len(points), device="cpu")
    theirs = best(lambda: wp.launch(sample, len(points), [grid.id, points, out], device="cpu"))[1]
    found, time = best(ours["sample"])
    assert abs(found - out.numpy()).max() < 1e-3 * voxel
    add(tables, "sample", time, theirs)


def growth(tables, name, before, after):
    times = {
        "Before, ms": milliseconds(before),
        "After, ms": milliseconds(after),
        "Time": f"{after / before:.3g}x",
    }
    tables["Ten times the voxels"].append(
        {"Tool": name, **times, "At most": at_most(after / before, VOLUME_GROWTH, "x")}
    )


def test_ten_times_the_voxels(corners, tables, tmp_path):
    before = {name: best(work)[1] for name, work in tools(corners, 200, tmp_path, 0.4)[1].items()}
    for name, work in tools(corners, 200 * 10**0.5, tmp_path, 4)[1].items():
        growth(tables, name, before[name], best(work, 2)[1])
    growth(tables, "Poisson", *(best(volume_tools.shell(cells, 0), 1)[1] for cells in (130, 280)))


def test_on_a_gpu(corners, arch, tables):
    if arch == "cpu":
        pytest.skip("it needs a GPU")
    for name, work in volume_tools.on_the_device(corners).items():
        seconds, most = best(work, 10)[1], VOLUME_MOST_SECONDS[name]
        tables["Volumes"].append(
            {"Tool": name, "ms": milliseconds(seconds), "At most": at_most(1e3 * seconds, 1e3 * most, " ms")}
        )


@pytest.mark.parametrize("cells", [64, 128, 256, 512])
@pytest.mark.parametrize("inner", [0, 0.95], ids=["ball", "shell"])
def test_the_poisson_solver(cells, inner, tables):
    progress, seconds = best(volume_tools.shell(cells, inner), 1)
    assert progress.converged
    tables["The Poisson solver"].append(
        {
            "Domain": f"{'a thin shell' if inner else 'a ball'}, {cells}^3",
            "ms": milliseconds(seconds),
            "Residual": f"{progress.residual:.1e}",
            "Iterations": str(progress.iterations),
            "At most": at_most(progress.iterations, POISSON_MOST_ITERATIONS, ""),
        }
    )
