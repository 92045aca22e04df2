"""The optimisations by name, and which of them may be applied to the kernel that is being compiled."""

from __future__ import annotations

from collections.abc import Iterable
from typing import ClassVar

from snodes.errors import ArgumentError

NAMES = (
    "bounds", "hoisting", "sharing", "demotion", "reductions", "own_cell", "tiles", "z_order", "lanes",
    "deferral", "chunks", "versions", "merging", "rehearsals", "crowds", "marks", "fast_math", "polynomials",
    "cursors", "guesses", "chains", "coalescing", "postponement", "unrolling", "patches", "halves",
    "held_words", "outlining", "sinking", "promotion", "graphs", "shortcuts", "rows", "recycling",
    "columns", "pages", "addresses", "glances", "arrays", "streaming", "early_stops", "histograms", "trades",
)  # fmt: skip
"""`docs/doubting-a-result.md` says what each does."""


class Optimisations:
    """The ones that are switched off, and those that have changed some kernel so far."""

    current: ClassVar[Optimisations]

    def __init__(self, disabled: str | Iterable[str] = (), fast_math: bool = False) -> None:
        given = disabled.replace(",", " ").split() if isinstance(disabled, str) else disabled
        names = list(given) if isinstance(given, Iterable) else [given]
        if unknown := [name for name in names if name not in (*NAMES, "all")]:
            raise ArgumentError(f"{unknown[0]!r} is not an optimisation; choose from all, {', '.join(NAMES)}")
        self.disabled = frozenset(NAMES if "all" in names else names + ["fast_math"] * (not fast_math))
        self.applied: set[str] = set()


Optimisations.current = Optimisations()


def enabled(name: str) -> bool:
    return name not in Optimisations.current.disabled


def applies(name: str, chance: object = True) -> bool:
    """Whether to take a chance to optimise. If so, the optimisation counts as applied."""
    if not chance or not enabled(name):
        return False
    Optimisations.current.applied.add(name)
    return True
