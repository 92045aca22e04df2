"""The loop that keeps a checkpoint of a long run, behind both `io.resumable` and `physics.record`."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from snodes.distributed import Partition


class ResumeLoop:
    """After a save, the run goes on for `patience` times as long as the save took.

    The ranks of a `partition` make every decision together, since all of them take part in a save.
    """

    def __init__(
        self, stem: str | os.PathLike[str], patience: float, partition: Partition | None = None
    ) -> None:
        self.path = Path(f"{os.fspath(stem)}.checkpoint")
        self._patience, self._partition = patience, partition

    def can_resume(self) -> bool:
        """Whether there is a checkpoint. If not, it says so."""
        exists = self.path.exists()
        if self._partition:
            exists = self._partition.gather(exists)[0]
        if not exists and not (self._partition and self._partition.rank):
            print(f"there is no {self.path} yet, so this run starts from the beginning")
        return exists

    def over(
        self,
        turns: Sequence[int],
        save: Callable[[int], None],
        is_worth_saving: Callable[[int], bool] = lambda _: True,
    ) -> Iterator[int]:
        """Gives each turn. Once the caller has finished one, saves it if a save is due or it is the last."""
        due = 0.0
        for turn in turns:
            yield turn
            began = time.monotonic()
            if is_worth_saving(turn) and self._on_every_rank(began >= due or turn == turns[-1]):
                save(turn)
                due = time.monotonic() + self._patience * (time.monotonic() - began)

    def _on_every_rank(self, holds: bool) -> bool:
        return bool(self._partition.reduce(holds, "min")) if self._partition else holds
