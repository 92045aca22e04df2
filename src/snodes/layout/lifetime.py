"""A tree is open while it is declared, sealed once it is used, and at last destroyed."""

import weakref
from typing import Protocol

from snodes.errors import LayoutError


class Owner(Protocol):
    """What holds a tree's memory."""

    def allocate(self) -> None: ...


class Lifetime:
    """What all the levels of one tree share."""

    def __init__(self, owner: Owner) -> None:
        self._owner = weakref.ref(owner)
        self.sealed = self.destroyed = self.holds_derivatives = False

    @property
    def owner(self) -> Owner | None:
        return self._owner()

    def check_alive(self) -> None:
        if self.destroyed:
            raise LayoutError("this field's tree has been destroyed")

    def use(self) -> None:
        """Makes the tree ready for data, which seals it."""
        self.check_alive()
        owner = self._owner()
        if not self.sealed and owner is not None:
            owner.allocate()
