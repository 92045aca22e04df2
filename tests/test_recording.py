"""The files are read back by other people's readers: VTK's, trimesh's and Pillow's."""

import h5py
import numpy as np
import pytest
import trimesh
from PIL import Image

import snodes as sn
from snodes import volumes
from snodes.io import Film, Series, write_ply
from snodes.physics import MPM, SPH, Box, Elastic, Material, Plane, record


def read_series(path):
    """For each step: its time, its grid, its points and their data."""
    vtk = pytest.importorskip("vtkmodules.vtkIOHDF", reason="VTK is not installed")
    from vtkmodules.util.numpy_support import vtk_to_numpy

    reader = vtk.vtkHDFReader(file_name=str(path))
    reader.UpdateInformation()
    for step in range(reader.GetNumberOfSteps()):
        reader.SetStep(step)
        reader.Update()
        assert reader.GetErrorCode() == 0
        grid = reader.GetOutput()
        arrays = map(grid.GetPointData().GetArray, range(grid.GetPointData().GetNumberOfArrays()))
        points = vtk_to_numpy(grid.GetPoints().GetData()) if grid.GetNumberOfPoints() else np.empty((0, 3))
        yield reader.GetTimeValue(), grid, points, {each.GetName(): vtk_to_numpy(each) for each in arrays}


@pytest.mark.large
@pytest.mark.parametrize("dimensions", [2, 3])
@pytest.mark.parametrize("method", ["mpm", "sph"])
def test_a_recording_holds_each_frame_of_particles_and_the_blocks_around_them(
    arch, tmp_path, method, dimensions
):
    body, view = Box([-0.2] * dimensions, [0.1] * dimensions), Box([-1] * dimensions, [1] * dimensions)
    if method == "mpm":
        (solver := MPM(0.1, dimensions)).add_body(body, Elastic())
    else:
        (solver := SPH(0.05, dimensions, sound_speed=20)).add_fluid(body)
    stem, formats = tmp_path / "new folder" / "[bold]run", ["gif", "vtkhdf", "ply"]
    seen = []

    def measure():
        seen.append((solver.time, solver.get("position"), solver.get("velocity")))
        return len(seen)

    rows = record(solver, stem, 0.3, view, frames=4, samples=6, formats=formats, measure=measure)
    assert rows == pytest.approx(np.column_stack([np.arange(7) * 0.05, np.arange(1, 8)]))
    assert Image.open(f"{stem}.gif").n_frames == 4
    assert np.array_equal(trimesh.load(f"{stem}-00003.ply").vertices[:, :dimensions], seen[-1][1])

    frames = zip(
        seen[::2], read_series(f"{stem}-particles.vtkhdf"), read_series(f"{stem}-blocks.vtkhdf"), strict=True
    )
    for (t, x, v), (time, _, points, data), (_, blocks, _, _) in frames:
        assert time == t and data["id"].tolist() == list(range(len(x)))
        assert np.array_equal(points[:, :dimensions], x) and np.array_equal(
            data["velocity"][:, :dimensions], v
        )
        bounds = np.reshape(
            [blocks.GetCell(n).GetBounds() for n in range(blocks.GetNumberOfCells())], (-1, 1, 3, 2)
        )
        assert ((points >= bounds[..., 0]) & (points <= bounds[..., 1])).all(axis=2).any(axis=0).all()
        assert len(bounds) <= 3**dimensions


def test_the_frames_before_a_blow_up_still_open(tmp_path):
    @sn.func
    def fuse(point):
        point.memory += point.dt
        point.stress[0, 0] = sn.sqrt(0.25 - point.memory)
        return point

    sn.init()
    solver = MPM(0.1, 2)
    solver.add_collider(Plane((0, -1), (0, 1)))
    solver.add_body(Box((0, 0), (0.3, 0.3)), Material(fuse, 1000, 5))
    with pytest.raises(sn.RunError, match="blew up"):
        record(solver, tmp_path / "run", 1, Box((-1, -1), (1, 1)), frames=11)
    assert Image.open(tmp_path / "run.gif").n_frames == 3
    assert [time for time, *_ in read_series(tmp_path / "run-particles.vtkhdf")] == pytest.approx(
        [0, 0.1, 0.2]
    )


def test_a_series_may_change_in_size_and_refuses_a_frame_that_does_not_fit(tmp_path):
    series, sizes = Series(path := tmp_path / "cloud.vtkhdf"), [0, 5, 0, 2]
    for time, size in enumerate(sizes):
        series.add_points(time, np.full((size, 2), time, ">f4"), {"strain": np.full((size, 2, 2), time)})
    for time, data, cause in [
        (3, {}, "time"),
        (9, {}, "data of the first"),
        (9, {"a/b": [1]}, "name"),
        (9, {"a": [1, 2]}, "1 points"),
    ]:
        with pytest.raises(sn.ArgumentError, match=cause):
            series.add_points(time, [(0, 0)], data)
    found = [
        (points.tolist(), data.get("strain", np.empty(0)).tolist())
        for _, _, points, data in read_series(path)
    ]
    assert found == [([[t, t, 0]] * n, [[t, t, 0, t, t, 0, 0, 0, 0]] * n) for t, n in enumerate(sizes)]


def test_a_ply_file_keeps_its_data(tmp_path):
    points = np.asfortranarray(np.random.default_rng(0).random((4, 3)))
    write_ply(
        path := tmp_path / "cloud.ply",
        points,
        {"v": -points, "id": np.arange(4) + 2**40, "wet": points[:, 0] > 0.6},
    )
    rows = trimesh.load(path).metadata["_ply_raw"]["vertex"]["data"]
    assert np.array_equal(rows["y"], points[:, 1]) and np.array_equal(rows["v_z"], -points[:, 2])
    assert rows["id"][3] == 2**40 + 3 and rows["wet"].tolist() == [1, 0, 1, 1]
    with pytest.raises(sn.ArgumentError, match="the same"):
        write_ply(path, points, {"x": points[:, 0]})


def test_a_flat_film_draws_each_point_in_its_place_and_colour(tmp_path):
    film = Film((0, 0), (2, 1), 0.05, size=200)
    film.add(
        [(0.5, 0.75), (1.5, 0.25), (np.nan, 0), (9, 9)], [(255, 0, 0), (0, 0, 255), (0, 0, 0), (0, 0, 0)]
    )
    film.save(tmp_path / "film.gif")
    image = Image.open(tmp_path / "film.gif").convert("RGB")
    assert image.size == (200, 104) and min(image.getpixel((100, 52))) > 240
    assert (image.getpixel((52, 28)), image.getpixel((148, 76))) == ((255, 0, 0), (0, 0, 255))


@pytest.mark.large
def test_bodies_join_the_series_and_the_surface_is_a_mesh_and_a_volume(arch, tmp_path):
    solver = SPH(0.02, sound_speed=20, gravity=(0, 0, 0))
    solver.add_fluid(Box((0, 0, 0), (0.3, 0.2, 0.2)))
    solver.add_fluid([(0.5, 0.5, 0.5)])
    solver.add_wall(Box((1, 0, 0), (1.1, 0.1, 0.1)))
    solver.add_wall(Box((2, 0, 0), (2.1, 0.1, 0.1)), velocity=(0, 1, 0))
    record(
        solver, tmp_path / "a", 0.01, Box((0, 0, 0), (1, 1, 1)), frames=2, formats=["vtkhdf", "mesh", "vdb"]
    )
    mesh = trimesh.load(tmp_path / "a-surface-00001.ply")
    assert mesh.is_watertight and mesh.volume == pytest.approx(0.012, rel=0.04)
    (volume,) = volumes.read(tmp_path / "a-surface-00001.vdb")
    assert volume.sample([(0.15, 0.1, 0.21), (0.15, 0.19, 0.1)]) == pytest.approx([0.01, -0.01], abs=0.002)
    assert mesh.bounds[1] == pytest.approx([0.51] * 3, abs=0.01)
    with h5py.File(tmp_path / "a-bodies.vtkhdf") as file:
        points, numbers = file["VTKHDF/Points"][250:], file["VTKHDF/PointData/body"][250:]
    means = [points[numbers == number].mean(axis=0) for number in (1, 2)]
    assert np.ravel(means) == pytest.approx([1.05, 0.05, 0.05, 2.05, 0.06, 0.05], abs=1e-5)
