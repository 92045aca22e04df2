"""Conway's Game of Life at one bit a cell, on a board with no edge whose blocks follow the pattern.

It starts from a square of random cells. The film shows the 384 by 384 cells round that square's first corner.
"""

import numpy as np

import snodes as sn
from snodes.io import CommandLine, Film, resumable

BLOCK, WORD, FRAMES = 64, 32, 60
VIEW = np.array([[-128, -128], [256, 256]])


class Life:
    def __init__(self, side):
        """It has room for a square of this side at once, so that a huge board is not copied as it grows."""
        bit, self.generation = sn.types.quant.int(1, signed=False), 0
        self.alive, self.spare = sn.field(bit, name="alive"), sn.field(bit, name="spare")
        self.blocks = sn.root.hash(sn.ij, capacity=(side // BLOCK + 8) ** 2)
        for field in (self.alive, self.spare):
            self.blocks.dense(sn.ij, (BLOCK, BLOCK // WORD)).quant_array(sn.j, WORD, WORD).place(field)

    @sn.kernel
    def sow(self, side: int):
        for i, j in sn.ndrange(side, side):
            if sn.random() < 0.35:
                self.alive[i, j] = 1

    @sn.kernel
    def evolve(self, old: sn.template(), new: sn.template()):
        for i, j in old:
            around = sum(old[i + di, j + dj] for di in (-1, 0, 1) for dj in (-1, 0, 1))
            new[i, j] = around == 3 or (around == 4 and old[i, j] == 1)

    def advance(self, pairs):
        """By twice so many generations. Life spreads a cell in each, so a margin of a block lasts long."""
        for _ in range(pairs):
            if self.generation % BLOCK == 0:
                self.blocks.prune()
                self.blocks.dilate(1)
            self.evolve(self.alive, self.spare)
            self.evolve(self.spare, self.alive)
            self.generation += 2

    @sn.kernel
    def population(self) -> sn.i64:
        total = sn.i64(0)
        for i, j in self.alive:
            total += self.alive[i, j]
        return total


def main():
    parser = CommandLine(__doc__, 128, "cells along a side of the first square")
    parser.add_positive("--frames", FRAMES, "how many frames, of eight generations each")
    options = parser.start()
    if options.resolution > 1_000_000:
        parser.error("--resolution must be at most 1,000,000")

    life, notes, film = Life(options.resolution), {"rows": []}, Film(*VIEW, 0.6, size=768)
    fields = {"alive": life.alive}
    for frame in resumable(
        options.out / "life", options.frames, options.resume, film=film, notes=notes, fields=fields
    ):
        if not frame:
            life.sow(options.resolution)
        life.generation = 8 * frame
        life.advance(4)
        film.add(np.argwhere(life.alive.to_numpy(lo=VIEW[0], hi=VIEW[1])) + VIEW[0] + 0.5, (30, 60, 110))
        notes["rows"].append((life.generation, life.population(), life.blocks.active_count() * BLOCK**2))
    heading = "generation,population,cells"
    np.savetxt(options.out / "population.csv", notes["rows"], "%d", ",", header=heading, comments="")
    print("after {:,} generations, {:,} cells are alive, of {:,} in live blocks".format(*notes["rows"][-1]))


if __name__ == "__main__":
    main()
