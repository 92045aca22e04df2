import shutil

import numpy as np
import pytest
import trimesh
from helpers import REPOSITORY, import_file
from PIL import Image

from snodes import volumes
from snodes.cli import examples, main
from snodes.io import Film


@pytest.fixture(autouse=True)
def _keep_arguments(monkeypatch):
    monkeypatch.setattr("sys.argv", ["snodes"])


def test_the_command_lists_every_example(capsys):
    assert main(["example"]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == list(examples())


@pytest.mark.parametrize(
    ("name", "size", "answer"),
    [
        ("primes", 10**6, "78498 "),
        ("common_subsequence", 300, "47 "),
        ("inverse_squares", 10**6, "1.64493307 "),
    ],
)
@pytest.mark.large
def test_a_taichi_program_gives_its_answer(arch, capsys, name, size, answer):
    assert main(["example", name, "--arch", arch, "--size", str(size)]) == 0
    assert capsys.readouterr().out.startswith(answer)


@pytest.mark.large
def test_mpm_drops_a_mesh_and_writes_a_gif(arch, tmp_path):
    trimesh.creation.icosphere().export(mesh := tmp_path / "ball.stl")
    options = [
        "--arch",
        arch,
        "--frames",
        "3",
        "--resolution",
        "16",
        "--mesh",
        str(mesh),
        "--out",
        str(tmp_path / "a b"),
    ]
    assert main(["example", "mpm", *options]) == 0
    assert Image.open(tmp_path / "a b" / "mpm.gif").n_frames == 3


def run(name, arch, out, *options):
    """Gives the example's picture."""
    assert main(["example", name, "--arch", arch, "--out", str(out), *map(str, options)]) == 0
    return Image.open(next(out.glob(f"{name}.[gp][in][fg]")))


def columns(path, heading):
    assert path.read_text().splitlines()[0] == heading
    return np.loadtxt(path, delimiter=",", skiprows=1).T


@pytest.mark.long
@pytest.mark.large
def test_a_material_is_fitted(arch, tmp_path, capsys):
    run("fit_material", arch, tmp_path, "--resolution", 8, "--young", 3e4, "--friction-angle", 28)
    words = capsys.readouterr().out.split()
    assert (float(words[3]), float(words[-2])) == pytest.approx((3e4, 28), rel=0.05)


@pytest.mark.long
@pytest.mark.large
def test_a_volume_is_fitted(arch, tmp_path, capsys):
    run("fit_volume", arch, tmp_path, "--resolution", 24)
    assert float(capsys.readouterr().out.split()[-1][:-1]) < 15
    assert (
        Image.open(tmp_path / "loss.png").width and np.loadtxt(tmp_path / "loss.csv", skiprows=1)[-1] < 1e-3
    )


@pytest.fixture
def _small_films(monkeypatch):
    monkeypatch.setitem(Film.__init__.__kwdefaults__, "size", 96)


coarse = pytest.mark.usefixtures("_small_films")


@coarse
@pytest.mark.large
@pytest.mark.long
def test_sand_comes_to_rest_where_bui_and_others_found(arch, tmp_path, capsys):
    assert run("sand_collapse", arch, tmp_path, "--resolution", 32).n_frames > 10
    assert float(capsys.readouterr().out.split()[-2]) == pytest.approx(0.442, rel=0.1)
    x, y = columns(tmp_path / "surface.csv", "x,y")
    assert np.interp([0.1, 0.2, 0.3], x, y) == pytest.approx([0.0776, 0.0474, 0.0215], abs=0.012)


@coarse
@pytest.mark.large
@pytest.mark.parametrize("width", [0.0572, 3])
@pytest.mark.long
def test_a_front_of_any_size_runs_a_little_ahead_of_martin_and_moyces(arch, tmp_path, width):
    run("dam_break", arch, tmp_path, "--resolution", 14, "--width", width)
    found = np.interp([1.219, 1.997, 2.547], *columns(tmp_path / "front.csv", "T,Z"))
    assert found / [1.474, 2.292, 2.995] == pytest.approx([1.1] * 3, abs=0.15)


@coarse
@pytest.mark.large
@pytest.mark.long
def test_the_cavity_settles_to_the_profile_of_ghia_and_others(arch, tmp_path):
    run("cavity", arch, tmp_path, "--resolution", 24)
    found = np.interp([0.1719, 0.4531, 0.7344, 0.9531], *columns(tmp_path / "centreline.csv", "y,u"))
    assert found == pytest.approx([-0.1015, -0.2109, 0.0033, 0.6872], abs=0.05)


@coarse
@pytest.mark.large
@pytest.mark.long
def test_the_3d_dam_break_drains_past_its_gauges_and_strikes_the_box(arch, tmp_path):
    run("dam_break_3d", arch, tmp_path, "--resolution", 16, "--seconds", 0.8, "--ply")
    t, h1, _, h3, h4, p1 = columns(tmp_path / "gauges.csv", "t,H1,H2,H3,H4,P1")
    assert t == pytest.approx(np.arange(81) / 100) and len(list(tmp_path.glob("*.ply"))) == 14
    assert (h1[0], h4[0], h3[-1], h4[-1]) == pytest.approx((0, 0.55, 0.2, 0.3), abs=0.05)
    assert not p1[:30].any() and 2000 < p1[60:].mean() < 10_000


@pytest.mark.large
def test_life_follows_its_pattern_and_matches_numpy(arch, tmp_path):
    life, board = import_file(examples()["life"]).Life(1), np.zeros((400, 400), np.uint8)
    board[180:230, 170:235] = np.random.default_rng(0).random((50, 65)) < 0.4
    board[140:143, 140:143] = [[1, 1, 1], [1, 0, 0], [0, 1, 0]]  # A glider, which leaves its block.
    life.alive.from_numpy(board, lo=(-200, -200))
    life.advance(70)
    for _ in range(140):
        around = sum(np.roll(board, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1)) - board
        board = ((around == 3) | (around == 2) & (board == 1)).astype(np.uint8)
    assert np.array_equal(life.alive.to_numpy(lo=(-200, -200), hi=(200, 200)), board)
    assert life.population() == board.sum() > 100 and life.blocks.active_count() <= 25
    assert run("life", arch, tmp_path, "--resolution", 40, "--frames", 3).n_frames == 3
    assert columns(tmp_path / "population.csv", "generation,population,cells")[0].tolist() == [8, 16, 24]


@coarse
@pytest.mark.large
def test_a_level_set_resumes_from_before_there_were_backgrounds(arch, tmp_path):
    """The checkpoint is of `level_set --resolution 16`, stopped after its second frame."""
    shutil.copy(
        REPOSITORY / "tests" / "checkpoints" / "level_set-1.checkpoint", tmp_path / "level_set.checkpoint"
    )
    Image.new("RGB", (96, 96)).save(tmp_path / "level_set.gif", duration=160)
    with pytest.warns(UserWarning, match="older than backgrounds"):
        run("level_set", arch, tmp_path, "--resolution", 16, "--resume")
    run("level_set", arch, tmp_path / "fresh", "--resolution", 16)
    resumed, fresh = (columns(x / "volume.csv", "t,volume,blocks") for x in (tmp_path, tmp_path / "fresh"))
    assert resumed[:, :8] == pytest.approx(fresh[:, :8], rel=1e-3) and fresh[1, 4] > 0


@coarse
@pytest.mark.large
def test_a_level_set_comes_back_and_its_blocks_follow_it(arch, tmp_path):
    body = import_file(examples()["level_set"]).LevelSet(40)
    first, points = body.volume(), body.surface()
    assert first == pytest.approx(4 / 3 * np.pi * 0.15**3, rel=0.02)
    body.run_until(0.4)
    assert np.linalg.norm(body.surface().mean(axis=0) - points.mean(axis=0)) > 0.1
    body.time = 2.6  # The flow reverses from here.
    body.run_until(3)
    assert body.volume() == pytest.approx(first, rel=0.05)
    assert body.surface().mean(axis=0) == pytest.approx([0.35] * 3, abs=0.01)
    assert body.distance[34, 34, 34] == np.inf and body.blocks.active_count() < 500
    assert run("level_set", arch, tmp_path, "--resolution", 24).n_frames > 5


@pytest.mark.large
@pytest.mark.long
def test_poisson_converges_at_second_order_in_few_iterations(arch, tmp_path):
    run("poisson", arch, tmp_path, "--resolution", 64)
    _, iterations, errors = columns(tmp_path / "errors.csv", "cells,iterations,error")
    assert np.log2(errors[0] / errors[2]) / 2 == pytest.approx(2, abs=0.15) and iterations.max() < 20


@pytest.mark.large
@pytest.mark.long
def test_smoke_rises_on_a_grid_that_follows_it(arch, tmp_path):
    assert run("smoke", arch, tmp_path, "--resolution", 16, "--frames", 12).n_frames == 12
    (early, _), (late, velocity) = (volumes.read(tmp_path / f"smoke-{n:04}.vdb") for n in (2, 11))
    assert late[0, 4, 0] > 0.1 > early[0, 4, 0] and late.sum() > 1.5 * early.sum() and late.max() <= 1
    flow = velocity[np.moveaxis(np.mgrid[-4:5, 0:9, -4:5], 0, -1)]
    spreading = sum(np.diff(flow[..., n], axis=n)[:8, :8, :8] for n in range(3))
    assert abs(spreading).max() < 0.01 * abs(flow).max()


@pytest.mark.large
def test_fusion_recovers_a_ball(arch, tmp_path):
    trimesh.creation.icosphere().export(mesh := tmp_path / "ball.stl")
    run("fusion", arch, tmp_path, "--resolution", 25, "--frames", 8, "--mesh", mesh)
    found = trimesh.load(tmp_path / "fusion.ply")
    assert np.median(abs(np.linalg.norm(found.vertices, axis=1) - 0.9)) < 0.01
    assert found.area == pytest.approx(4 * np.pi * 0.81, rel=0.1)


@pytest.mark.large
@pytest.mark.usefixtures("arch")
def test_the_minimal_mpm_falls_freely_and_then_bounces():
    example = import_file(examples()["mpm_minimal"])
    points = example.disc((0.7, 0.6), 0.16, 1 / 48)
    heights = [x[:, 1].mean() for x in example.simulate(points, 0 * points, 1 / 24, lambda fields: range(60))]
    assert heights[8] == pytest.approx(heights[0] - 9.8 * 0.2**2 / 2, abs=0.003)
    assert min(heights) > 0.05 and max(heights[20:]) > 0.35


@pytest.mark.large
@pytest.mark.usefixtures("arch")
def test_the_minimal_sph_spreads_and_stays_in_its_tank():
    example = import_file(examples()["sph_minimal"])
    points, water = example.scene(1 / 25)
    *_, (x, _) = example.simulate(points, water, 1 / 25, lambda fields: range(70))
    assert (x[:water] > -0.02).all() and (x[:water] < np.add(example.TANK, 0.02)).all()
    assert x[:water, 0].mean() > 0.5 and 0.07 < x[:water, 1].mean() < 0.15


@coarse
@pytest.mark.large
@pytest.mark.parametrize("name", ["mpm_minimal", "sph_minimal"])
def test_a_minimal_example_writes_a_gif(arch, tmp_path, name):
    assert run(name, arch, tmp_path, "--resolution", 12).n_frames > 10


@pytest.mark.parametrize("option", ["--resolution=0", "--resolution=2.5", "--aspect=-1", "--aspect=nan"])
def test_a_nonsensical_option_is_named(capsys, option):
    with pytest.raises(SystemExit):
        main(["example", "sand_collapse", option])
    assert f"argument {option.split('=')[0]}:" in capsys.readouterr().err


@pytest.mark.parametrize(("seconds", "shown"), [(0.005, 20), (0.033, 30)])
def test_a_films_delays_are_what_a_gif_can_hold(tmp_path, seconds, shown):
    film, again = (Film((0, 0), (1, 1), 0.05, size=64, frame_seconds=seconds) for _ in range(2))
    for x in [0.2] * 30 + [0.7]:
        film.add([[x, 0.5]], (255, 0, 0))
    film.save(tmp_path / "film.gif")
    again.load(tmp_path / "film.gif", 100)
    again.save(tmp_path / "again.gif")
    with Image.open(tmp_path / "again.gif") as gif:
        assert (gif.n_frames, gif.info["duration"]) == (2, 30 * shown)


@coarse
@pytest.mark.large
@pytest.mark.parametrize(("angle", "load"), [(0, 2 + np.pi), (25, 20.7)])
@pytest.mark.long
def test_a_footing_fails_at_prandtls_load(arch, tmp_path, angle, load):
    run("footing", arch, tmp_path, "--resolution", 10, "--friction-angle", angle)
    _, pressure = columns(tmp_path / "load.csv", "settlement,pressure")
    assert pressure[-20:] == pytest.approx(load, rel=0.15)


@coarse
@pytest.mark.large
@pytest.mark.long
def test_a_cylinder_has_schaefer_and_tureks_drag(arch, tmp_path):
    run("channel", arch, tmp_path, "--resolution", 7)
    t, drag, lift = columns(tmp_path / "forces.csv", "t,drag,lift")
    assert drag[t > 8].mean() == pytest.approx(5.58, rel=0.07) and abs(lift[t > 8].mean()) < 0.2


@coarse
@pytest.mark.large
@pytest.mark.long
def test_a_piston_makes_biesels_waves_and_the_beach_keeps_them(arch, tmp_path, capsys):
    run("wave_tank", arch, tmp_path, "--resolution", 14)
    t, *gauges = np.loadtxt(tmp_path / "gauges.csv", delimiter=",", skiprows=1).T
    heights = np.ptp(np.array(gauges)[:, t > t[-1] - 1.5], axis=1)
    assert heights == pytest.approx(0.0866, rel=0.15) and np.ptp(heights) < 0.2 * heights.mean()
