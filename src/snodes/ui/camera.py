"""Where a scene is seen from."""

import enum
import math
import time
from typing import Any, NamedTuple

import numpy as np

import snodes as sn
from snodes.errors import ArgumentError, Withholding
from snodes.ui.tables import Host


class ProjectionMode(enum.Enum):
    """`Perspective` makes far things small. `Orthogonal` shows a box, which `Camera.left` and so on give."""

    Perspective = 0
    Orthogonal = 1


class View(NamedTuple):
    """A point in the eye's coordinates is at the pixel `centre + scale * xy`, in perspective over z."""

    to_eye: Host
    scale: Any
    centre: Any
    near: float
    far: float
    is_perspective: bool


class Camera(Withholding):
    """It starts at the origin and looks along z, with y up.

    `curr_position`, `curr_lookat` and `curr_up` are the vectors that were last set.
    """

    def __init__(self) -> None:
        self.position(0, 0, 0)
        self.lookat(0, 0, 1)
        self.up(0, 1, 0)
        self._fov, self._near, self._far, self._mode = 45.0, 0.1, 1000.0, ProjectionMode.Perspective
        self._left, self._right, self._bottom, self._top = -1.0, 1.0, -1.0, 1.0
        self._tracked: tuple[float, Any] | None = None

    def position(self, x: float, y: float, z: float) -> None:
        """Puts the eye there."""
        self.curr_position = sn.Vector([float(x), float(y), float(z)])

    def lookat(self, x: float, y: float, z: float) -> None:
        """Turns it to face that point."""
        self.curr_lookat = sn.Vector([float(x), float(y), float(z)])

    def up(self, x: float, y: float, z: float) -> None:
        """The direction that is up in the picture."""
        self.curr_up = sn.Vector([float(x), float(y), float(z)])

    def fov(self, fov: float) -> None:
        """The angle from the bottom of the picture to the top, in degrees. It starts at 45."""
        self._fov = float(fov)

    def projection_mode(self, mode: ProjectionMode) -> None:
        """Chooses a `ProjectionMode`."""
        self._mode = ProjectionMode(mode)

    def z_near(self, z_near: float) -> None:
        """Nothing nearer is drawn. It starts at 0.1."""
        self._near = float(z_near)

    def z_far(self, z_far: float) -> None:
        """Nothing farther is drawn. It starts at 1000."""
        self._far = float(z_far)

    def left(self, left: float) -> None:
        """The left side of an orthogonal view. It starts at -1."""
        self._left = float(left)

    def right(self, right: float) -> None:
        """The right side of an orthogonal view. It starts at 1."""
        self._right = float(right)

    def bottom(self, bottom: float) -> None:
        """The bottom of an orthogonal view. It starts at -1."""
        self._bottom = float(bottom)

    def top(self, top: float) -> None:
        """The top of an orthogonal view. It starts at 1."""
        self._top = float(top)

    def _axes(self) -> Host:
        """Right, up and forward."""
        forward = np.subtract(list(self.curr_lookat), list(self.curr_position))
        right = np.cross(forward, list(self.curr_up))
        if not 0 < np.linalg.norm(right) < math.inf:
            raise ArgumentError(
                f"a camera at {self.curr_position} cannot look at {self.curr_lookat} with {self.curr_up} up"
            )
        axes = np.stack([right, np.cross(right, forward), forward])
        return np.asarray(axes / np.linalg.norm(axes, axis=1, keepdims=True))

    def _view(self, size: Any) -> View:
        to_eye, sides = np.eye(4), np.array(size, float)
        to_eye[:3, :3] = self._axes()
        to_eye[:3, 3] = -to_eye[:3, :3] @ list(self.curr_position)
        if self._mode is ProjectionMode.Perspective:
            if not (0 < self._fov < 180 and 0 < self._near < self._far):
                raise ArgumentError("a camera needs 0 < fov < 180 and 0 < z_near < z_far")
            scale = np.full(2, sides[1] / 2 / math.tan(math.radians(self._fov) / 2))
            return View(to_eye, scale, sides / 2, self._near, self._far, True)
        if self._left == self._right or self._bottom == self._top or not self._near < self._far:
            raise ArgumentError("an orthogonal camera needs a box with some width, height and depth")
        scale = sides / [self._right - self._left, self._top - self._bottom]
        return View(to_eye, scale, -scale * [self._left, self._bottom], self._near, self._far, False)

    def get_view_matrix(self) -> Host:
        """A row (x, y, z, 1) times this is the point as the eye has it, which looks along -z."""
        return np.asarray(self._view((1, 1)).to_eye.T * [1, 1, -1, 1], np.float32)

    def get_projection_matrix(self, aspect: float) -> Host:
        """A row from the eye times this, over its last entry, has x and y from -1 to 1, and z from 1 to 0."""
        view, sides, matrix = self._view((aspect, 1)), np.array([aspect, 1]), np.zeros((4, 4))
        matrix[[0, 1], [0, 1]], depth = 2 * view.scale / sides, view.far - view.near
        if view.is_perspective:
            matrix[2:, 2:] = [[view.near / depth, -1], [view.near * view.far / depth, 0]]
        else:
            matrix[2, 2], matrix[3] = 1 / depth, [*(2 * view.centre / sides - 1), view.far / depth, 1]
        return matrix.astype(np.float32)

    def track_user_inputs(
        self,
        window: Any,
        movement_speed: float = 1.0,
        yaw_speed: float = 2.0,
        pitch_speed: float = 2.0,
        hold_key: str | None = None,
    ) -> None:
        """Call it each frame. W, A, S, D, E and Q move, and the mouse turns, while any `hold_key` is down.

        The speeds are in units for each 60th of a second, and in radians for a drag across the window.
        """
        is_turning = hold_key is None or window.is_pressed(hold_key)
        now, cursor = time.perf_counter(), np.array(window.get_cursor_pos()) if is_turning else None
        (before, last), self._tracked = self._tracked or (now, None), (now, cursor)
        right, _, forward = self._axes()
        up = np.array(list(self.curr_up)) / self.curr_up.norm()
        pairs = [("d", "a", right), ("e", "q", up), ("w", "s", forward)]
        way = sum((window.is_pressed(a) - window.is_pressed(b)) * axis for a, b, axis in pairs)
        distance = (self.curr_lookat - self.curr_position).norm()
        if cursor is not None and last is not None and (cursor != last).any():
            yaw, pitch = (cursor - last) * [yaw_speed, pitch_speed]
            pitch = np.clip(math.asin(np.clip(forward @ up, -1, 1)) + pitch, -1.56, 1.56)
            level = math.cos(yaw) * np.cross(up, right) + math.sin(yaw) * right
            forward = math.cos(pitch) * level + math.sin(pitch) * up
        elif not np.any(way):
            return
        eye = np.array(list(self.curr_position)) + way * movement_speed * 60 * min(now - before, 0.25)
        self.position(*eye)
        self.lookat(*(eye + distance * forward))
