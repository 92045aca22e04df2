"""An array of cells, all active whenever the container is."""

from snodes.layout.level import Level


class Dense(Level):
    kind = "dense"
