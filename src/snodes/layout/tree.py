"""One tree's levels, and the arithmetic that turns them into bytes when the tree is sealed."""

from __future__ import annotations

from snodes.errors import LayoutError
from snodes.layout.buffers import round_up
from snodes.layout.level import Level, Occupant, Pool
from snodes.layout.lifetime import Lifetime, Owner
from snodes.layout.pool import Region

_DEEPEST = 64


class TreeLayout(Lifetime):
    """Describes a tree and owns no memory, so compiled code may keep it without keeping the data."""

    def __init__(self, owner: Owner) -> None:
        super().__init__(owner)
        self.root = Level(self, None, {})
        self.pools: list[Pool] = []

    def check_open(self, parent: Level) -> None:
        self.check_alive()
        if self.sealed:
            raise LayoutError("this tree is sealed, because it has been used; start another from `root`")
        if len(parent.path) >= _DEEPEST:
            raise LayoutError(f"a tree can be at most {_DEEPEST} levels deep")

    def arrange(self) -> None:
        """Decides where every level and field lives."""
        self.pools = []
        for number, top in enumerate(self.root.children):
            self._arrange(top, Region(f"region{number}", top.container_bytes_now))
            top.home.data.block_bytes = 0 if top.relinks else top.container_bytes()
        for pool in self.pools:
            pool.data.block_bytes, pool.data.has_many_blocks = pool.block_bytes, True

    def _arrange(self, level: Level, home: Region) -> None:
        level.home = level.region = home
        if level.pooled:
            level.region = Pool(f"pool{len(self.pools)}", level)
            self.pools.append(level.pool)
        size = 0
        words = dict.fromkeys(place.word for place in level.places)
        parts: list[tuple[Level | Occupant, int, int]] = [(x, x.kind.size, x.kind.size) for x in words]
        for child in level.children:
            self._arrange(child, level.region)
            bytes_ = child.container_bytes()
            parts.append((child, bytes_, 16 if bytes_ % 16 == 0 else child.container_alignment()))
        for part, bytes_, alignment in parts:
            part.offset = round_up(size, alignment)
            size = part.offset + bytes_
        level.cell_alignment = max((alignment for _, _, alignment in parts), default=1)
        level.cell_bytes = round_up(size, level.cell_alignment)
