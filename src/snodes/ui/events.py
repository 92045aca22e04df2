"""What the mouse and the keys have done."""

from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

_MOST_WAITING = 4096


class Keys:
    """The kinds of event, and the names of keys. A letter or a digit is its own name, in lower case."""

    PRESS, RELEASE, MOTION = "Press", "Release", "Move"
    LMB, MMB, RMB, MOVE, WHEEL, EXIT = "LMB", "MMB", "RMB", "Motion", "Wheel", "WMClose"
    LEFT, RIGHT, UP, DOWN = "Left", "Right", "Up", "Down"
    SHIFT, CTRL, ALT, CAPSLOCK = "Shift", "Control", "Alt", "Caps_Lock"
    ESCAPE, RETURN, TAB, BACKSPACE, SPACE = "Escape", "Return", "Tab", "BackSpace", " "


@dataclass
class Event:
    type: str = ""
    key: str = ""
    pos: tuple[float, float] = (0.0, 0.0)
    delta: tuple[int, int] = (0, 0)
    """How far the wheel turned, at 120 a notch."""
    modifier: list[str] = field(default_factory=list)


class Input:
    def __init__(self) -> None:
        self.waiting: deque[Event] = deque(maxlen=_MOST_WAITING)
        self.held: set[str] = set()
        self.cursor = (0.0, 0.0)
        self.click: tuple[float, float] | None = None
        """Where the left button went down, until a widget or the end of the frame takes it."""
        self.dragged: Hashable = None
        self.dragged_to = self.cursor
        """The widget that took it, and where the mouse last was with the button still down."""
        self.was_closed = False

    def add(self, kind: str, key: str, delta: tuple[int, int] = (0, 0)) -> None:
        if kind == Keys.RELEASE:
            self.held.discard(key)
        elif key == Keys.EXIT:
            self.was_closed = True
        elif kind == Keys.PRESS:
            self.held.add(key)
            if key == Keys.LMB:
                self.click, self.dragged = self.cursor, None
        self.dragged_to = self.cursor if Keys.LMB in self.held else self.dragged_to
        modifiers = [each for each in (Keys.SHIFT, Keys.CTRL, Keys.ALT) if each in self.held]
        self.waiting.append(Event(kind, key, self.cursor, delta, modifiers))

    def take(self, is_wanted: Callable[[Event], bool]) -> Event | None:
        """The events before it are dropped."""
        while self.waiting:
            if is_wanted(event := self.waiting.popleft()):
                return event
        return None
