"""A limit on the size of files stands in for a full disk. It is set in a child, which might also crash."""

import subprocess
import sys

import numpy as np
import pytest
import trimesh
from PIL import Image
from test_recording import read_series

pytest.importorskip("resource")
START = """
import errno, resource, numpy as np
from snodes.io import Film, Series, write_ply

def room(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))

def fits(name, write, *arguments):
    try:
        write(*arguments)
    except OSError as error:
        assert error.errno == errno.EFBIG and error.filename == name
        return False
    return True
"""


def run(folder, text):
    done = subprocess.run([sys.executable, "-c", START + text], cwd=folder, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.split()


def test_a_series_keeps_its_frames_and_goes_on_when_there_is_room(tmp_path):
    counts = run(
        tmp_path,
        """
for n, size in enumerate([1000, 700_000, 900_001, 1_300_000]):
    series, frame = Series(name := f"{n}.vtkhdf"), 0
    add = lambda: series.add_points(frame, np.full((1500, 3), frame), {"v": np.full(1500, -frame)})
    room(size)
    while fits(name, add):
        frame += 1
    room(10**8)
    if n % 2 == 0:
        add()
    print(frame + (n % 2 == 0))
""",
    )
    assert int(counts[0]) == 1 < int(counts[1]) < int(counts[3])
    for n, count in enumerate(counts):
        frames = list(read_series(tmp_path / f"{n}.vtkhdf"))
        assert [time for time, *_ in frames] == list(range(int(count)))
        assert all(len(x) == 1500 and (x == t).all() and (data["v"] == -t).all() for t, _, x, data in frames)


def test_a_film_and_a_cloud_keep_the_last_whole_file_and_leave_no_other(tmp_path):
    run(
        tmp_path,
        """
film, points = Film((0, 0), (1, 1), 0.01, size=128), np.random.default_rng(0).random((900, 3))
film.add([(0.5, 0.5)], (255, 0, 0))
film.save("a.gif")
write_ply("a.ply", np.eye(3))
film.add(points[:, :2], 255 * points)
room(4000)
assert not fits("a.gif", film.save, "a.gif") and not fits("a.ply", write_ply, "a.ply", points)
""",
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.gif", "a.ply"]
    assert Image.open(tmp_path / "a.gif").n_frames == 1
    assert np.array_equal(trimesh.load(tmp_path / "a.ply").vertices, np.eye(3))


@pytest.mark.large
def test_a_recording_keeps_its_frames_and_resumes_once_there_is_room(tmp_path):
    run(
        tmp_path,
        """
from snodes.physics import MPM, Box, Elastic, record

def go():
    (solver := MPM(0.02, 2)).add_body(view := Box((0, 0), (0.4, 0.4)), Elastic())
    record(solver, "a", 0.011, view, frames=12, formats=["vtkhdf", "checkpoint"], resume=True)

for size in (1_200_000, 1000):
    room(size)
    assert not fits("a-particles.vtkhdf", go)
room(10**8)
go()
""",
    )
    times = [time for time, *_ in read_series(tmp_path / "a-particles.vtkhdf")]
    assert times == pytest.approx(np.arange(12) / 1000)
