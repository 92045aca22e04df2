"""Windows for 2D and 3D pictures. Kernels do the drawing, so no graphics driver is needed.

| Constants | Meaning |
|---|---|
| `PRESS`, `RELEASE` | The types of event: a key or a button went down, or up |
| `LMB`, `MMB`, `RMB` | The left, middle and right mouse buttons |
| `LEFT`, `RIGHT`, `UP`, `DOWN` | The arrow keys |
| `SHIFT`, `CTRL`, `ALT`, `CAPSLOCK` | The keys that modify others |
| `ESCAPE`, `RETURN`, `TAB`, `BACKSPACE`, `SPACE` | Other keys. A letter's key is that letter, in lower case |
"""

from snodes.ui.camera import Camera, ProjectionMode
from snodes.ui.canvas import Canvas
from snodes.ui.events import Keys as _Keys
from snodes.ui.scene import Scene
from snodes.ui.widgets import Gui
from snodes.ui.window import Window

PRESS, RELEASE, LMB, MMB, RMB = _Keys.PRESS, _Keys.RELEASE, _Keys.LMB, _Keys.MMB, _Keys.RMB
LEFT, RIGHT, UP, DOWN = _Keys.LEFT, _Keys.RIGHT, _Keys.UP, _Keys.DOWN
SHIFT, CTRL, ALT, CAPSLOCK = _Keys.SHIFT, _Keys.CTRL, _Keys.ALT, Window._CAPSLOCK
ESCAPE, RETURN, TAB, BACKSPACE, SPACE = _Keys.ESCAPE, _Keys.RETURN, _Keys.TAB, _Keys.BACKSPACE, _Keys.SPACE


def make_camera() -> Camera:
    """The same as `Camera()`."""
    return Camera()


def check_ggui_availability() -> None:
    """Does nothing, since a `Window` can always be drawn."""


# fmt: off
__all__ = [  # noqa: RUF022
    "Window", "Canvas", "Scene", "Camera", "ProjectionMode", "Gui", "make_camera", "check_ggui_availability",
    "PRESS", "RELEASE", "LMB", "MMB", "RMB", "LEFT", "RIGHT", "UP", "DOWN", "SHIFT", "CTRL", "ALT",
    "CAPSLOCK", "ESCAPE", "RETURN", "TAB", "BACKSPACE", "SPACE",
]
# fmt: on
