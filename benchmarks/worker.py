"""Runs one workload on one engine, in a process of its own so that start-up and memory can be measured.

    python worker.py ENGINE ARCH WORKLOAD OPTIONS_AS_JSON

It answers each line of input, "step" or "finish", with a line of JSON.
"""

import importlib
import json
import os
import re
import sys
import time
from pathlib import Path

import operations
import solvers
import workloads


def main():
    engine, arch, name, options = *sys.argv[1:4], json.loads(sys.argv[4])
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Engines print banners.
    os.environ["TI_SKIP_VERSION_CHECK"] = "ON"
    began = time.perf_counter()
    sn = importlib.import_module(engine)
    settings = {"offline_cache": options.pop("cache", False), "enable_fallback": False} | options.pop(
        "init", {}
    )
    if engine == "taichi" and arch != "cpu":
        settings["device_memory_GB"] = 16
    sn.init(arch=getattr(sn, "amdgpu" if arch == "hip" else arch), **settings)
    repeat, is_captured = options.pop("repeat", 1), options.pop("captured", False)
    workload = (vars(workloads) | vars(solvers) | vars(operations))[name](sn, **options)
    workload.step()
    sn.sync()
    print(json.dumps(time.perf_counter() - began), file=replies)
    replay = sn.capture(workload.step) if is_captured else None
    while input() == "step":
        began = time.perf_counter()
        if replay:
            replay(repeat)
        else:
            for _ in range(repeat):
                workload.step()
        sn.sync()
        print(json.dumps((time.perf_counter() - began) / repeat), file=replies)
    memory = 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    if arch != "cpu":
        memory = sn.runtime.session.session().memory.bytes if engine == "snodes" else None
    answers = {key: float(x) for key, x in workload.answers().items()}
    print(json.dumps([answers, memory, workload.accesses, workload.least_bytes]), file=replies)


if __name__ == "__main__":
    main()
