"""A real window, through pygame."""

import os
from typing import Any, ClassVar

from snodes.extras import optional
from snodes.ui.events import Input, Keys
from snodes.ui.tables import Host

_BUTTONS = {1: Keys.LMB, 2: Keys.MMB, 3: Keys.RMB}
_KEYS = {
    **{name.lower(): name for name in vars(Keys).values() if isinstance(name, str)},
    **{"ctrl": Keys.CTRL, "caps lock": Keys.CAPSLOCK, "space": Keys.SPACE, "enter": Keys.RETURN},
}


class Desktop:
    _open: ClassVar[dict[int, "Desktop"]] = {}
    """pygame has one queue of events for all the windows."""

    def __init__(self, title: str, size: tuple[int, int], events: Input, **placing: Any) -> None:
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
        os.environ.setdefault("SDL_MOUSE_FOCUS_CLICKTHROUGH", "1")
        os.environ.setdefault("SDL_FRAMEBUFFER_ACCELERATION", "0")  # It would load a graphics driver.
        self._pygame = optional("pygame", "pygame-ce", "ui")
        self._pygame.display.init()
        self._window, self._input = self._pygame.Window(title, size, **placing), events
        self._open[self._window.id] = self

    def show(self, pixels: Host) -> None:
        image = self._pygame.image.frombuffer(pixels, pixels.shape[1::-1], "RGBX")
        surface = self._window.get_surface()
        if surface.get_size() != image.get_size():
            image = self._pygame.transform.scale(image, surface.get_size())
        surface.blit(image, (0, 0))
        self._window.flip()

    def poll(self) -> None:
        for event in self._pygame.event.get():
            if (window := getattr(event, "window", None)) and window.id in self._open:
                self._open[window.id]._note(event)

    def _note(self, event: Any) -> None:
        pygame, events = self._pygame, self._input
        if hasattr(event, "pos"):
            (x, y), (width, height) = event.pos, self._window.size
            events.cursor = (x + 0.5) / width, 1 - (y + 0.5) / height
        kind = Keys.PRESS if event.type in (pygame.KEYDOWN, pygame.MOUSEBUTTONDOWN) else Keys.RELEASE
        if event.type in (pygame.KEYDOWN, pygame.KEYUP):
            name = pygame.key.name(event.key).removeprefix("left ").removeprefix("right ")
            events.add(kind, _KEYS.get(name, name.capitalize() if len(name) > 1 else name))
        elif event.type in (pygame.MOUSEBUTTONDOWN, pygame.MOUSEBUTTONUP) and event.button in _BUTTONS:
            events.add(kind, _BUTTONS[event.button])
        elif event.type == pygame.MOUSEMOTION:
            events.add(Keys.MOTION, Keys.MOVE)
        elif event.type == pygame.MOUSEWHEEL:
            events.add(Keys.MOTION, Keys.WHEEL, (120 * event.x, 120 * event.y))
        elif event.type == pygame.WINDOWCLOSE:
            events.add(Keys.PRESS, Keys.EXIT)

    def close(self) -> None:
        self._pygame.event.pump()
        del self._open[self._window.id]
        self._window.destroy()
