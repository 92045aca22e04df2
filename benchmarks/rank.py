"""One single-threaded rank of a weak-scaling run. Rank 0 prints what was measured, as JSON.

The ranks first each run a scene of their own, which shows what sharing the machine costs by itself.
"""

import json
import time

import solvers
from mpi4py import MPI

import snodes as sn
from snodes import distributed
from snodes.distributed.start import network

WARM_STEPS, STEPS, SIDE = 8, 48, 40


def measure(comm):
    distributed.init(sn.cpu, comm=comm, cpu_max_num_threads=1)
    net = network()
    workload = solvers.falling_cube(sn, round(SIDE * net.size ** (1 / 3)))
    for _ in range(WARM_STEPS):
        workload.step()
    MPI.COMM_WORLD.barrier()
    began, sent = time.perf_counter(), (net.sent_bytes, net.sent_messages)
    for _ in range(STEPS):
        workload.step()
    own = time.perf_counter() - began, net.sent_bytes - sent[0], net.sent_messages - sent[1]
    most = [max(each) / STEPS for each in zip(*MPI.COMM_WORLD.allgather(own), strict=True)]
    answers = {key: float(x) for key, x in workload.answers().items()}
    return answers | dict(zip(("seconds", "bytes", "messages"), most, strict=True))


if __name__ == "__main__":
    found = {"apart": measure(MPI.COMM_SELF)["seconds"]} | measure(MPI.COMM_WORLD)
    if MPI.COMM_WORLD.rank == 0:
        print(json.dumps(found))
