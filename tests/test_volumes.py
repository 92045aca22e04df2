"""Level sets and fogs, against shapes whose distances are known."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest
import trimesh
from helpers import REPOSITORY
from PIL import Image

import snodes as sn
from snodes import volumes
from snodes.cli import main
from snodes.io import Mesh
from snodes.io.meshes import read_triangles
from snodes.volumes import Volume, cubes
from snodes.volumes.grids import Grid
from snodes.volumes.outline import NOWHERE, Outline, Tiles
from snodes.volumes.transforms import Transform

pytestmark = pytest.mark.usefixtures("arch")
large = pytest.mark.large
SPOT = REPOSITORY.parent / "shared" / "data" / "spot.obj"


def box(low, high):
    return trimesh.creation.box(bounds=[low, high]).triangles


def from_box(points, low, high):
    gaps = np.maximum(np.subtract(low, points), points - np.array(high))
    return np.linalg.norm(np.maximum(gaps, 0), axis=-1) + np.minimum(gaps.max(axis=-1), 0)


def lattice(low, high):
    return np.moveaxis(np.mgrid[low:high, low:high, low:high], 0, -1)


def enclosed(volume, **options):
    """The volume within its mesh, once that is known to be closed and to face one way."""
    vertices, triangles = volume.to_mesh(**options)
    edges = np.stack([triangles, np.roll(triangles, 1, axis=1)]).reshape(2, -1).astype(np.int64)
    forth, back = (np.sort(a << 32 | b) for a, b in (edges, edges[::-1]))
    assert (forth == back).all() and np.diff(forth).all()
    a, b, c = (vertices[triangles] - vertices[:1]).swapaxes(0, 1)
    return np.einsum("ij,ij", a, np.cross(b, c)) / 6


def ball(radius, centre=(0, 0, 0), size=1.0):
    return Volume.from_particles([centre], radius, size)


def error(volume, distance, within=2.5):
    """The greatest, in voxels, near the surface. Far from it the sign must be right."""
    (low, high), size = volume.bounds(), volume.voxel_size[0]
    at = lattice(min(low) - 2, max(high) + 3)
    exact, found = distance(volume.to_world(at)) / size, volume[at] / size
    assert (np.sign(found) == np.sign(exact))[abs(exact) > 0.9].all()
    return abs(found - exact)[abs(exact) < within].max()


def from_ball(radius, centre=(0, 0, 0)):
    return lambda points: np.linalg.norm(points - centre, axis=-1) - radius


@pytest.mark.parametrize(
    "corners", [[(-3, -2, 0), (4, 5, 3)], pytest.param([(-20.3, -9, 0.5), (41, 37.7, 30)], marks=large)]
)
def test_a_box_has_exact_distances_even_where_its_corners_are_on_voxels(corners):
    volume = Volume.from_mesh(box(*corners), 1)
    assert error(volume, lambda points: from_box(points, *corners), 3) < 1e-4
    inner = from_box(lattice(-30, 50), *corners)
    assert (abs(inner) < 2.999).sum() <= volume.active_count() <= (abs(inner) < 3.001).sum()
    assert volume.kind == "level set" and volume.background == 3


TURNED = trimesh.creation.icosphere(2, 9).triangles + 0.123
OTHER_FORMS = {
    "inside out": lambda x: x[:, ::-1],
    "some faces turned": lambda x: np.where(np.arange(len(x))[:, None, None] % 3, x, x[:, ::-1]),
    "twice over": lambda x: np.vstack([x, x]),
    "with flat triangles": lambda x: np.vstack([x, x[:9, [0, 0, 1]], x[:9, [1, 1, 1]]]),
    "a soup with cracks": lambda x: x + np.random.default_rng(0).normal(0, 1e-4, x.shape),
    "indexed": lambda x: (x.reshape(-1, 3).astype(">f4"), np.arange(3 * len(x), dtype="u2").reshape(-1, 3)),
    "a Mesh": Mesh,
}


@large
@pytest.mark.parametrize("change", OTHER_FORMS.values(), ids=OTHER_FORMS)
def test_a_mesh_in_another_form_gives_the_same(change):
    at = lattice(-14, 15)
    assert Volume.from_mesh(change(TURNED), 1)[at] == pytest.approx(Volume.from_mesh(TURNED, 1)[at], abs=2e-3)


@large
def test_parts_overlap_touch_and_hold_hollows():
    overlapping = np.vstack(
        [box((0, 0, 0), (20, 20, 20)), box((10, 0, 0), (30, 20, 20)), box((0, 0, 20), (20, 20, 30))]
    )
    assert enclosed(Volume.from_mesh(overlapping + 0.5, 1)) == pytest.approx(16000, rel=0.01)
    hollow = Volume.from_mesh(np.vstack([box((0, 0, 0), (400,) * 3), box((50,) * 3, (350,) * 3)[:, ::-1]]), 2)
    assert hollow[[[12, 100, 100], [100, 100, 100], [-12, 100, 100]]].tolist() == [-6, 6, 6]


@large
def test_a_wide_hole_is_spanned():
    sphere = trimesh.creation.icosphere(3, 40).triangles
    bowl = sphere[sphere[..., 1].mean(axis=1) < 28]
    cap = math.pi * 12**2 * (40 - 4)
    assert enclosed(Volume.from_mesh(bowl, 1)) == pytest.approx(4 / 3 * math.pi * 40**3 - cap, rel=0.02)


@large
def test_a_mesh_far_from_the_origin_is_as_exact():
    far = np.array([3e8, -2e8, 1e6])
    near, moved = (Volume.from_mesh(TURNED + shift, 1) for shift in (0, far))
    assert moved[lattice(-14, 15) + far] == pytest.approx(near[lattice(-14, 15)], abs=1e-4)
    assert enclosed(moved) == pytest.approx(enclosed(near), rel=1e-4)
    assert moved.cast(np.add(far, (0, 0, 1e4)), (0, 0, -1)) == pytest.approx(
        near.cast((0, 0, 1e4), (0, 0, -1)), abs=1e-3
    )


@large
@pytest.mark.skipif(not SPOT.exists(), reason="the mesh is outside data, and is not here")
def test_spot():
    corners, rng = read_triangles(SPOT), np.random.default_rng(0)
    size = np.ptp(corners, axis=(0, 1)).max() / 256
    volume = Volume.from_mesh(SPOT, size)
    assert volume.active_count() == 760_540 and enclosed(volume) == pytest.approx(0.718259, rel=1e-3)
    cells, values = volume.field.to_coo()
    for n in [*rng.choice(len(cells), 150), *np.argsort(abs(values))[:150]]:
        a, b, c = (corners - (point := cells[n] * size)).swapaxes(0, 1)
        p, q, r = (np.linalg.norm(x, axis=1) for x in (a, b, c))
        below = p * q * r + (a * b).sum(1) * r + (b * c).sum(1) * p + (c * a).sum(1) * q
        is_inside = np.arctan2((a * np.cross(b, c)).sum(1), below).sum() > math.pi
        nearest = trimesh.triangles.closest_point(corners / size, np.tile(cells[n], (len(corners), 1))) * size
        assert abs(abs(values[n]) - np.linalg.norm(nearest - point, axis=1).min()) < 0.01 * size
        assert is_inside == (values[n] < 0)
    holed = Volume.from_mesh(corners[rng.random(len(corners)) > 0.05], size)
    assert enclosed(holed) == pytest.approx(0.718259, rel=0.02)


@pytest.mark.parametrize("most", [1.5, pytest.param(20, marks=large)])
def test_particles_give_the_least_distance(most):
    rng = np.random.default_rng(0)
    points, radii = rng.uniform(-1, 1, (9, 3)) * most, rng.uniform(0.3, 1, 9) * most
    for given in (radii, radii[0]):
        exact = (np.linalg.norm(lattice(-30, 30)[::7, :, ::3, None] - points, axis=-1) - given).min(axis=-1)
        found = Volume.from_particles(points, given, 1, half_width=2)[lattice(-30, 30)[::7, :, ::3]]
        assert found == pytest.approx(np.clip(exact, -2, 2), abs=1e-4)


def test_every_case_of_a_cube_is_closed_by_its_neighbours():
    for case, (count, *edges) in enumerate(cubes.table().tolist()):
        sides = Counter(
            pair
            for n in range(count)
            for pair in itertools.pairwise(edges[3 * n : 3 * n + 3] + edges[3 * n : 3 * n + 1])
        )
        crossed = sum((case >> c ^ case >> (c | bit)) & 1 for c in range(8) for bit in (1, 2, 4))
        assert max(sides.values(), default=1) == 1 and sum((b, a) not in sides for a, b in sides) == crossed


def test_noise_has_a_closed_mesh_and_a_mirror_keeps_it_facing_out():
    (x := sn.field(sn.f32, (9, 9, 9), offset=-3)).from_numpy(
        np.random.default_rng(0).integers(0, 3, (9, 9, 9))
    )
    fog = Volume.from_field(x, 2, kind="fog volume")
    mirrored = fog._like(fog._grid, transform=Transform(np.diag([-2.0, 2, 2]), np.zeros(3)))
    assert 0 < enclosed(fog, level=1) == pytest.approx(enclosed(mirrored, level=1))


@large
def test_booleans():
    a, b = ball(30), ball(21, (25, 3, 0))
    first, second = from_ball(30), from_ball(21, (25, 3, 0))
    assert error(a | b, lambda x: np.minimum(first(x), second(x))) < 1e-4
    assert error(a & b, lambda x: np.maximum(first(x), second(x))) < 1e-4
    assert error(a - b, lambda x: np.maximum(first(x), -second(x))) < 1e-4
    assert error(a - ball(21, (25, 3, 0), 0.7), lambda x: np.maximum(first(x), -second(x))) < 0.05
    nothing = a & ball(5, (500, 0, 0))
    assert (
        nothing.bounds() is None
        and not len(nothing.to_mesh()[1])
        and nothing.cast((0, 0, 0), (1, 0, 0)) == math.inf
    )
    assert (nothing | b).active_count() == b.active_count() and nothing.offset(1).smooth().resample(
        2
    ).max() is None


@pytest.mark.parametrize("move", [pytest.param(x, marks=[large] * (x != 1)) for x in (1, 0.2, -3, 9, -7.5)])
def test_an_offset_is_a_level_set_again(move):
    radius = 3 if move == 1 else 12
    assert error(ball(radius, size=0.5).offset(move), from_ball(radius + move)) < 0.15


@large
def test_offsets_round_corners_close_gaps_and_lose_thin_parts():
    assert (
        error(
            Volume.from_mesh(box((0.5,) * 3, (20.5,) * 3), 1).offset(5),
            lambda x: from_box(x, (0.5,) * 3, (20.5,) * 3) - 5,
        )
        < 1
    )
    assert (ball(4) | ball(30, (50, 0, 0))).offset(-6)[0, 0, 0] > 2
    assert (ball(30) - ball(5)).offset(8)[0, 0, 0] == -3


@large
def test_redistancing_smoothing_and_resampling_keep_a_ball():
    (x := sn.field(sn.f64, (50,) * 3, offset=-25)).from_numpy(
        np.exp(-(lattice(-25, 25) ** 2).sum(axis=-1) / 400)
    )
    fog = Volume.from_field(x, 0.1)
    assert error(fog.redistance(5, level=math.exp(-1)), from_ball(2), 4.5) < 0.08
    assert error(ball(20).smooth(3), from_ball(20 - 3 * 2 / 3 / 20)) < 0.08
    for size in (0.6, 2, 5):
        assert error(ball(20).resample(size), from_ball(20)) < (0.2 if size == 5 else 0.05)


def tiled():
    """A fog of one tile at each depth."""
    tiles = Tiles(
        np.array([[-4096, 0, 0], [128, 0, 0], [8, 8, 8]]), np.array([4096, 128, 8]), np.arange(1, 4)
    )
    grid = Grid(Outline.of(NOWHERE, tiles)[0], sn.f32, np.array([0, 1, 2, 3], "f4"), np.arange(4) > 0)
    return Volume(grid, Transform.of(1), "", "fog volume")


def test_tiles_count_as_their_voxels():
    fog = tiled()
    assert fog.active_count() == 4096**3 + 128**3 + 512 and fog.sum() == 4096**3 + 2 * 128**3 + 3 * 512
    assert fog.bounds() == ((-4096, 0, 0), (255, 4095, 4095)) and (fog.min(), fog.max()) == (1, 3)
    assert fog.sample([[-0.25, 50, 50], [10, 10, 7.5]]).tolist() == [0.25, 1.5]
    assert fog.cast([[500, 9, 9], [50, 9, 9], [50, 99, 99]], (-2, 0, 0), 0.5) == pytest.approx(
        [244.25, 34.1667, 50.5], abs=0.01
    )
    with pytest.warns(UserWarning, match="3 active tiles are not in this field"):
        fog.field[-5, 5, 5] = 9
    assert fog.sum() == 4096**3 + 2 * 128**3 + 3 * 512 + 8 and fog[-6, 5, 5] == 1
    with pytest.raises(sn.ArgumentError, match=r"the most is 2\^24"):
        fog.expand_tiles()


@large
def test_a_fog_keeps_its_mass_when_it_is_smoothed_or_resampled():
    tiles = Tiles(np.array([[-8, 8, 8]]), np.array([8]), np.array([1]))
    grid = Grid(Outline.of(NOWHERE, tiles)[0], sn.f32, np.array([0, 2], "f4"), np.arange(2) > 0)
    fog = Volume(grid, Transform.of(1), "", "fog volume")
    assert enclosed(fog, level=1) == pytest.approx(512, rel=0.03) and fog.expand_tiles().field.sum() == 1024
    assert fog.smooth(2).sum() == pytest.approx(1024) and fog.smooth(2).active_count() == 12**3
    for size in (0.5, 2, 3):
        assert fog.resample(size).sum() * size**3 == pytest.approx(1024, rel=1e-3)


def test_a_field_goes_there_and_back():
    volume = ball(13, size=1.0)
    again = Volume.from_field(volume.field, 1)
    assert again.kind == "level set" and (again[lattice(-17, 18)] == volume[lattice(-17, 18)]).all()
    assert again.active_count() == volume.active_count() == volume.field.parent().active_count()


def test_a_staggered_vector_is_sampled_on_its_faces():
    (x := sn.Vector.field(3, sn.f32, (6, 6, 6))).from_numpy(lattice(0, 6) - 0.5)
    flow = Volume.from_field(x, 2, (10, 0, 0), kind="staggered")
    assert flow.sample((14.5, 5, 6)) == pytest.approx([2.25, 2.5, 3])
    assert flow.sample_gradient((14.5, 5, 6), 2) == pytest.approx(np.eye(3) / 2)


@pytest.mark.parametrize("count", [20, pytest.param(20_000, marks=large)])
def test_rays_meet_a_ball_from_outside_and_inside(count):
    rng = np.random.default_rng(0)
    origins, ways = rng.normal(0, 1.2, (count, 3)), rng.normal(0, 1, (count, 3))
    ways = ways * 0.4 - origins
    units = ways / np.linalg.norm(ways, axis=1, keepdims=True)
    middle = -(origins * units).sum(axis=1)
    square = 1 - (origins**2).sum(axis=1) + middle**2
    roots = middle[:, None] + np.sqrt(abs(square))[:, None] * [-1, 1]
    exact, is_clear = (
        np.where((roots > 0) & (square[:, None] > 0), roots, np.inf).min(axis=1),
        (abs(square) > 0.05) & (abs(roots).min(axis=1) > 0.01),
    )
    volume = ball(1, size=0.08 if count == 20 else 0.03)
    assert volume.cast(origins, ways)[is_clear] == pytest.approx(exact[is_clear], abs=0.01)
    assert (
        volume.cast([[0, 0, 0], [np.nan, 0, 0], [1e300, 0, 0]], [[0, 0, 0], [1, 0, 0], [-1, 0, 0]]) == np.inf
    ).all()


def test_a_kernel_reads_a_volume_and_sees_what_is_written_to_its_field():
    volume = ball(1, (1, 0, 0), 0.25)

    @sn.kernel
    def look() -> sn.types.vector(5, float):
        start = volume.to_world(sn.Vector([-40, 0, 0]))
        slope = volume.sample_gradient(sn.Vector([1.1, 0.9, 0.1]), 2)
        return [
            volume[4, 0, 0],
            volume.sample([2.125, 0, 0]),
            slope.y,
            volume.cast(start, [1, 0, 0]),
            volume.to_index(start).x,
        ]

    @sn.kernel
    def add_a_speck():
        volume.field[-20, 0, 0] = -0.75

    assert list(look()) == pytest.approx([-0.75, 0.125, 0.99, 10, -40], abs=0.02)
    add_a_speck()
    assert look()[3] == pytest.approx(4.875, abs=0.01) and volume.bounds()[0][0] == -20
    volume = ball(2, size=0.25)
    assert look()[3] == pytest.approx(8, abs=0.01)


@large
@pytest.mark.filterwarnings("error")
@pytest.mark.long
def test_the_default_types_change_nothing(init):
    def run():
        shape = (Volume.from_mesh(TURNED, 1) - ball(5, (8, 0, 0))).offset(1).smooth().resample(1.5)
        fog = Volume.from_field(shape.field, kind="unknown").smooth().resample(2)
        holed = Volume.from_mesh(TURNED[1:], 1)
        return [enclosed(shape), shape.cast((-30, 0, 0), (1, 0, 0)), fog.sum(), holed.active_count()]

    usual, _ = run(), init(default_ip=sn.i64, default_fp=sn.f64, debug=True)
    assert run() == pytest.approx(usual, rel=1e-3)


@large
def test_a_level_set_whose_background_is_zero_is_outside_there():
    (x := sn.field(sn.f32, (24,) * 3, offset=-12)).from_numpy(from_ball(6)(lattice(-12, 12)))
    (boxed := Volume.from_field(x)).kind = "level set"
    assert enclosed(ball(5, (30, 0, 0)) - boxed) == pytest.approx(enclosed(ball(5)), rel=0.01)
    assert math.isnan(boxed.sample([math.nan, 0, 0]))


MISTAKES = {
    "`voxel_size` must be": lambda: Volume.from_mesh(TURNED, 0),
    "use larger voxels": lambda: Volume.from_mesh(TURNED, 1e-4),
    "finite corners": lambda: Volume.from_mesh(TURNED * np.nan, 1),
    "whole numbers from 0 to 2": lambda: Volume.from_mesh((np.eye(3), [[1, 2, 3]]), 1),
    "point 1 is not finite": lambda: Volume.from_particles([[0, 0, 0], [0, np.inf, 0]], 1, 1),
    "one for each point": lambda: Volume.from_particles(np.zeros((3, 3)), [1, 2], 1),
    "the most is": lambda: Volume.from_particles([[0, 0, 0]], 1, 1e-6),
    "3D field": lambda: Volume.from_field(sn.field(float, (2, 2))),
    "needs a level set": lambda: tiled().offset(1),
    "whole numbers of 32 bits": lambda: tiled()[0.5, 0, 0],
    "3 numbers along": lambda: tiled().sample(np.zeros((3, 2))),
}


@pytest.mark.parametrize(("words", "mistake"), MISTAKES.items(), ids=MISTAKES)
def test_a_mistake_is_named(words, mistake):
    with pytest.raises(sn.ArgumentError, match=words):
        mistake()


@large
@pytest.mark.long
def test_the_command_lists_converts_and_draws(arch, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SNODES_ARCH", arch)
    trimesh.creation.box().export("[b]ox.stl")
    (x := sn.field(sn.f32, (4, 4, 4))).fill(1)
    volumes.write("fog.vdb", Volume.from_field(x, name="heat"), Volume.from_field(x, name="density"))
    for words in (
        "convert [b]ox.stl a.vdb --voxel-size 0.04",
        "convert a.vdb a.nvdb",
        "convert a.nvdb a.obj",
        "info a.nvdb",
    ):
        assert main(["volume", *words.split()]) == 0
    assert "[b]ox" in capsys.readouterr().out and trimesh.load("a.obj").volume == pytest.approx(1, rel=0.01)
    for name in ("a", "fog"):
        assert main(["volume", "render", f"{name}.vdb", "--size", "32"]) == 0
        image = np.asarray(Image.open(f"{name}.png"))
        assert image[16, 16].min() > 2 * image[0, 0].max()
    assert "only 'density' is used" in capsys.readouterr().err
    assert (
        main(["volume", "convert", "a.vdb", "a.txt"])
        == main(["volume", "info", "a.vdb", "--grid", "no"])
        == 1
    )
