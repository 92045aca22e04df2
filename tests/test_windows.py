"""`snodes run`, and frames on a screen, in a notebook and in a film."""

import os
import shutil
import subprocess
import sys
import textwrap

import pytest
from limits import limited
from PIL import Image

OFF_SCREEN = {name: x for name, x in os.environ.items() if name not in ("DISPLAY", "WAYLAND_DISPLAY")}
FOREVER = """
    import sys
    import taichi as ti
    import taichi.math as tm
    from taichi.tools.image import imread
    from taichi.ui import Window
    from helper import SIDE

    ti.init(arch=ti.vulkan)
    gui = ti.GUI("a", SIDE)
    print(__name__, sys.argv[1:], tm.vec2(1).sum(), ti.ir.optimisations.enabled("fast_math"))
    while True:
        try:
            gui.clear(0x400000 * gui.frame)
            print("frame", gui.frame)
            gui.show()
        except Exception:
            pass
"""


@pytest.fixture
def run(tmp_path):
    def run(text, *options, arguments=(), **environment):
        (tmp_path / "helper.py").write_text("SIDE = 16")
        (tmp_path / "script.py").write_text(textwrap.dedent(text))
        command = limited(sys.executable, "-m", "snodes", "run", *options, "script.py", *arguments)
        return subprocess.run(
            command, cwd=tmp_path, env=OFF_SCREEN | environment, capture_output=True, text=True
        )

    return run


def test_a_script_runs_unchanged_for_some_frames_and_is_filmed(run, tmp_path):
    done = run(FOREVER, "--arch", "cpu", "--frames", "3", "--film", "a.gif", arguments=["--frames", "x y"])
    first, *frames = done.stdout.splitlines()
    assert (
        done.returncode == 0 and frames == ["frame 0", "frame 1", "frame 2"] and "off screen" in done.stderr
    )
    assert first.startswith("__main__ ['--frames', 'x y'] 2.0 True")
    with Image.open(tmp_path / "a.gif") as film:
        film.seek(2)
        assert film.n_frames == 3 and film.convert("RGB").getpixel((3, 3)) == (128, 0, 0)


def test_a_hidden_window_counts_the_frames_that_it_saves(run, tmp_path):
    script = """
        import itertools, taichi as ti
        window = ti.ui.Window("a", (8, 8), show_window=False)
        for n in itertools.count():
            window.get_canvas().circles([[0.5, 0.5]], 1 - n, (1, 1, 1))
            window.save_image(f"{n}.png")
    """
    assert run(script, "--frames", "2").returncode == 0
    assert [Image.open(path).getpixel((4, 4))[0] for path in sorted(tmp_path.glob("*.png"))] == [255, 0]


STRAYS = """
    import numpy as np, taichi as ti
    ti.init(debug={}, fast_math=False)
    x, y, z = ti.field(int, 4), ti.field(int), np.zeros(4, np.int32)
    ti.root.pointer(ti.i, 2).dense(ti.i, 2).place(y)

    @ti.kernel
    def fill(which: ti.template(), z: ti.types.ndarray()):
        for i in range(5):
            [x, y, z][which][i] = i
        for i in range(4):
            [x, y, z][which][i] += 1

    for which in range(3):
        fill(which, z)
    print(x.to_numpy(), y.to_numpy(), z, not ti.ir.optimisations.enabled("fast_math"))
"""


@pytest.mark.large
def test_a_stray_write_only_warns_unless_the_script_debugs(run, arch):
    done = run(STRAYS.format(False), "--arch", arch)
    assert done.stdout == "[1 2 3 4] [1 2 3 4] [1 2 3 4] True\n" and "script.py:10" in done.stderr
    assert "index [4] is outside an array of shape [4], so nothing was written" in done.stderr
    done = run(STRAYS.format(True), "--arch", arch)
    assert done.returncode == 1 and "OutOfRangeError" in done.stderr and "runpy" not in done.stderr


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--frames", "0"], "at least 1"),
        (["--film", "a.txt"], "must end in .gif"),
        (["--film", "nowhere/a.gif"], "No such file"),
        (["missing.py"], "No such file"),
    ],
)
def test_a_bad_option_is_refused_before_the_script_starts(run, options, words):
    done = run("print('ran')", *options)
    assert (done.returncode, done.stdout) == (1, "") and words in done.stderr


def test_a_spawned_child_gets_snodes_too(run):
    script = """
        import multiprocessing, taichi as ti
        from taichi.math import vec2
        def name(_):
            return ti.__name__, ti.__version__ > (1, 4), ti.cfg.arch == ti.cpu
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.map_async(name, [0]).get(100))
    """
    assert run(script).stdout == "[('snodes', True, True)]\n"


def test_a_script_keeps_its_own_status(run):
    assert run("raise SystemExit(7)").returncode == 7


def test_a_notebook_shows_each_frame_in_one_output(run):
    script = """
        import io, sys, types, taichi as ti, PIL.Image
        def note(verb):
            return lambda data, **_: print(verb, PIL.Image.open(io.BytesIO(data)).getpixel((0, 0))) or handle
        handle = types.SimpleNamespace(update=note("update"))
        sys.modules["IPython"] = types.SimpleNamespace(get_ipython=lambda: types.SimpleNamespace(kernel=1))
        sys.modules["IPython.display"] = types.SimpleNamespace(Image=bytes, display=note("display"))
        gui = ti.GUI("a", 8)
        for colour in (0xFF0000, 0x0000FF):
            gui.clear(colour)
            gui.show()
    """
    assert run(script).stdout == "display (255, 0, 0, 255)\nupdate (0, 0, 255, 255)\n"


@pytest.fixture
def display():
    """A private X server."""
    if not (shutil.which("Xvfb") and shutil.which("xdotool")):
        pytest.skip("Xvfb and xdotool are not installed")
    command = limited("Xvfb", "-displayfd", "1", "-screen", "0", "400x300x24", "-nolisten", "tcp")
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        yield f":{server.stdout.readline().strip()}"
        server.terminate()


USER = """
    import subprocess, taichi as ti, PIL.ImageGrab

    def do(words, until):
        subprocess.run(["xdotool", *words.split()], check=True)
        for _ in range(600):
            frame()
            if until():
                return
        raise TimeoutError(words)

    def near(a, b):
        return max(abs(x - y) for x, y in zip(a, b)) < 0.02
"""


def test_a_gui_follows_a_drag_a_key_and_a_button_and_closes(run, display):
    script = """
    gui, seen = ti.GUI("mine", (400, 300), 0x0000FF), []
    level, ok = gui.slider("level", 10, 20), gui.button("OK")

    def frame():
        seen.extend((e.type, e.key, *e.modifier) for e in gui.get_events(gui.PRESS, gui.WHEEL))
        gui.circle(gui.get_cursor_pos(), 0xFF0000 if gui.is_pressed(gui.LMB) else 0x00FF00, 9)
        gui.show()

    do("mousemove 40 150 mousedown 1", lambda: gui.is_pressed(gui.LMB))
    do("mousemove 100 240", lambda: near(gui.get_cursor_pos(), (0.25, 0.2)))
    do("sleep 0", lambda: PIL.ImageGrab.grab().getpixel((100, 240)) == (255, 0, 0))
    do("mouseup 1 key shift+a click 4", lambda: (gui.MOTION, gui.WHEEL) in seen)
    do("mousemove 200 36 mousedown 1 mousemove 246 200", lambda: level.value > 14.9)
    do("mouseup 1 mousemove 195 58 click 1", lambda: (gui.PRESS, ok) in seen)
    print(round(level.value), (gui.PRESS, "a", gui.SHIFT) in seen)
    import pygame
    pygame.event.post(pygame.event.Event(pygame.WINDOWCLOSE, window=gui._screen._target._window))
    frame()
    print(gui.running, (gui.PRESS, gui.EXIT) in seen)
    while True:
        frame()
    """
    done = run(USER + script, DISPLAY=display)
    assert (done.returncode, done.stdout) == (0, "15 True\nFalse True\n"), done.stderr


def test_a_window_steers_its_camera_and_widgets(run, display):
    script = """
    window, camera, state = ti.ui.Window("mine", (400, 300), pos=(0, 0)), ti.ui.Camera(), {"on": False}

    def frame():
        camera.track_user_inputs(window, 0.1, hold_key=ti.ui.RMB)
        with window.get_gui().sub_window("panel", 0, 0, 0.3, 0.3) as panel:
            state["on"] = panel.checkbox("on", state["on"])
        window.show()

    do("mousemove 200 150 mousedown 3", lambda: window.is_pressed(ti.ui.RMB))
    do("sleep 0", lambda: True)
    do("mousemove 300 150", lambda: near(camera.curr_lookat, (-0.479, 0, 0.878)))
    do("mouseup 3 keydown w", lambda: camera.curr_position.z > 0.2)
    do("keyup w mousemove 15 36 click 1", lambda: state["on"])
    do("key Escape", lambda: any(e.key == ti.ui.ESCAPE for e in window.get_events(ti.ui.PRESS)))
    window.destroy()
    print(camera.curr_position.x < 0, state, window.running)
    """
    done = run(USER + script, DISPLAY=display)
    assert (done.returncode, done.stdout) == (0, "True {'on': True} False\n"), done.stderr


def test_an_example_shows_its_frames(display, tmp_path):
    options = "example life --show --frames 2 --resolution 16".split()  # noqa: SIM905
    shown = (
        "import sys, pygame, snodes.cli; pygame.Window = lambda title, *_, **__: sys.exit(f'opens {title}')"
    )
    command = limited(sys.executable, "-c", f"{shown}; snodes.cli.main({options})")
    done = subprocess.run(command, cwd=tmp_path, env=OFF_SCREEN | {"DISPLAY": display}, capture_output=True)
    assert b"opens snodes" in done.stderr
