import json
import re
import sys
import types

import pytest

import snodes as sn


@pytest.fixture
def profiled(init):
    """Gives the lines of the first loop and of the calls."""
    init(kernel_profiler=True, offline_cache=False)
    sn.root.pointer(sn.i, 2**14).dense(sn.i, 2**15).place(x := sn.field(sn.i32))

    @sn.kernel
    def spread() -> int:
        for n in range(20):
            x[n << 15] = 1
        total = 0
        for n in range(20):
            total += x[n << 15]
        return total

    assert [spread(), spread(), spread()] == [20] * 3
    here = sys._getframe().f_lineno
    return here - 8, here - 1


def test_the_tables_show_loops_compilations_waits_and_growth(profiled, capsys):
    sn.profiler.print_kernel_profiler_info()
    kernels, compiles, waits, growth = re.split(
        r"Compile times|Waits for|Pool growth", capsys.readouterr().out
    )
    first, calls = profiled
    assert re.search(r"spread +3 ", kernels)
    assert re.search(rf"a parallel loop over a box +test_profiler.py:{first + 3} +3 ", kernels), kernels
    assert f"test_profiler.py:{first} " in kernels and re.search(r"spread +1 +0 ", compiles)
    assert re.search(rf"the result of spread +test_profiler.py:{calls} +3 ", waits)
    assert int(re.search(r"pointer\[16384\] +\d+ +7 +(\d+)", growth)[1]) >= 20
    times = sn.profiler.query_kernel_profiler_info("spread")
    assert times.counter == 3 and 3e-3 * times.avg == pytest.approx(
        sn.profiler.get_kernel_profiler_total_time()
    )
    sn.profiler.clear_kernel_profiler_info()
    sn.profiler.print_kernel_profiler_info()
    assert capsys.readouterr().out.count(": none") == 4


def test_the_trace_has_events_that_nest_on_each_track(profiled, tmp_path):
    sn.profiler.save_trace(tmp_path / "trace.json")
    events = [
        each for each in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if each["ph"] == "X"
    ]
    assert {each["cat"] for each in events} == {"call", "loop", "compile", "wait", "growth"}
    for track in (1, 2):
        ends = []
        for each in (each for each in events if each["tid"] == track):
            ends = [end for end in ends if end > each["ts"] + 1e-3]
            assert each["dur"] >= 0 and all(each["ts"] + each["dur"] <= end + 1e-3 for end in ends)
            ends.append(each["ts"] + each["dur"])


@pytest.mark.usefixtures("arch")
def test_the_memory_table_names_fields(capsys):
    mass, named = sn.field(sn.f32), sn.field(sn.f32, name="[b]given:smile:")
    scene = types.SimpleNamespace(velocity=sn.Vector.field(2, sn.f32, shape=4))
    sn.root.pointer(sn.i, 9).dense(sn.i, 4).place(mass, named)
    mass[0] = scene.velocity[0] = 1
    sn.profiler.print_memory_profiler_info()
    shown = capsys.readouterr().out
    assert re.search(r"pointer\[9\] +mass, \[b\]given:smile: +1 ", shown) and "scene.velocity" in shown
    with pytest.raises(sn.RunError, match="kernel_profiler=True"):
        sn.profiler.save_trace("never.json")
