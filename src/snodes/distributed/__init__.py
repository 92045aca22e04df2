"""One sparse grid across the processes of an MPI job. Under `mpiexec` this needs the `mpi` extra."""

from snodes.distributed.partition import Partition
from snodes.distributed.start import init

__all__ = ["Partition", "init"]
