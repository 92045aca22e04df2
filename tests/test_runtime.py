import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import present
from helpers import nonzero, run_script, start_script
from limits import limited

import snodes as sn
from snodes.runtime.cache import Cache
from snodes.runtime.session import session

COUNTING = """
    import os, snodes as sn
    from snodes.runtime.session import session
    sn.init(arch="{arch}")
    backend, compiled = session().backend, []
    original = backend.compile
    backend.compile = lambda source: compiled.append(source) or original(source)
    x = sn.field(sn.i32)
    sn.root.pointer(sn.i, 4).dense(sn.i, {leaf}).place(x)
    @sn.kernel
    def run() -> int:
        x[0] = 1
        count = 0
        for _ in x:
            count += 1
        return count
    print(run(), bool(compiled))
"""


def test_the_disk_cache_serves_only_the_same_code_and_survives_damage(arch, tmp_path):
    def run(leaf=3, folder=tmp_path / "cache"):
        return run_script(
            tmp_path / "count.py", COUNTING.format(arch=arch, leaf=leaf), SNODES_CACHE_DIR=str(folder)
        )[0]

    script = COUNTING.format(arch=arch, leaf=3)
    racers = [
        start_script(tmp_path / f"{n}.py", script, SNODES_CACHE_DIR=str(tmp_path / "cache")) for n in range(2)
    ]
    assert [racer.communicate()[0][0] for racer in racers] == ["3", "3"]
    assert (run(), run(leaf=5)) == ("3 False\n", "5 True\n")
    for entry in (tmp_path / "cache").iterdir():
        entry.write_bytes(entry.read_bytes()[:-9])
    assert (run(), run()) == ("3 True\n", "3 False\n")
    assert run(folder=tmp_path / "count.py" / "cannot be made") == "3 True\n"


class Compiler:
    def __init__(self, identity):
        self.identity = identity

    def compile(self, source):
        return f"{self.identity} {source}".encode()


def test_another_machine_or_compiler_gets_its_own_entry(tmp_path):
    assert [Cache(Compiler(name), tmp_path).compile("x") for name in "aba"] == [b"a x", b"b x", b"a x"]


def test_a_read_only_cache_is_still_read(tmp_path, monkeypatch):
    Cache(Compiler("a"), tmp_path).compile("old")

    def refuse(*_, **__):
        raise PermissionError

    monkeypatch.setattr("tempfile.NamedTemporaryFile", refuse)
    cache = Cache(compiler := Compiler("a"), tmp_path)
    assert cache.compile("new") == b"a new"
    compiler.compile = refuse
    assert cache.compile("old") == b"a old"


@pytest.mark.large
def test_kernels_can_be_called_from_several_threads(arch):
    x = sn.field(sn.i32)
    sn.root.hash(sn.i).dense(sn.i, 4).place(x)

    @sn.kernel
    def add(at: int, amount: sn.template()) -> int:
        for _ in range(1000):
            x[at] += amount
        return at

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: add(n % 50, n % 2 + 1), range(400))) == [n % 50 for n in range(400)]
    assert nonzero(x) == {(n,): 8000 * (n % 2 + 1) for n in range(50)}


@pytest.mark.large
def test_ctrl_c_leaves_a_usable_tree(arch, tmp_path):
    script = f"""
        import snodes as sn
        sn.init(arch="{arch}", memory_limit=2**30)
        x = sn.field(sn.i32)
        top = sn.root.pointer(sn.i, 64)
        top.pointer(sn.i, 64).dense(sn.i, 4).place(x)
        @sn.kernel
        def fill() -> int:
            for n in range(9000):
                x[n] = 1
            sn.deactivate(top, 0)
            total = 0
            for n in x:
                total += x[n]
            return total
        fill(), top.deactivate_all()
        for _ in range(30):
            try:
                print(flush=True)
                while True:
                    fill(), top.deactivate_all()
            except KeyboardInterrupt:
                assert fill() == 9000 - 256
        print("usable")
    """
    process = start_script(tmp_path / "interrupted.py", script)
    while process.stdout.readline() == "\n":
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.02)
        process.send_signal(signal.SIGINT)
    assert (process.communicate()[1], process.returncode) == ("", 0)


def test_a_missing_gpu_falls_back_with_the_reason_or_raises():
    missing = next(name for name in ("hip", "cuda") if name not in present())
    with pytest.warns(UserWarning, match=f"using the CPU.*{missing}: "):
        sn.init(arch=missing)
    assert session().arch == sn.cpu
    with pytest.raises(sn.BackendError, match=missing):
        sn.init(arch=missing, enable_fallback=False)


def test_the_environment_overrides_the_arch_and_other_options_warn(monkeypatch):
    monkeypatch.setenv("SNODES_ARCH", "cpu")
    with pytest.warns(UserWarning, match="device_memory_GB"):
        sn.init(arch=sn.gpu, enable_fallback=False, device_memory_GB=4)
    assert session().arch == sn.cpu
    monkeypatch.setenv("SNODES_ARCH", "abacus")
    with pytest.raises(ValueError, match="not an arch"):
        sn.init()


def test_without_init_the_cpu_is_used_and_no_extra_is_loaded():
    code = "import sys, snodes as sn; x = sn.field(int, 1); x[0] = 3; "
    code += "print(x[0], {'PIL', 'trimesh', 'hip', 'cuda'} & {*sys.modules})"
    job = subprocess.run(limited(sys.executable, "-c", code), capture_output=True, text=True)
    assert job.stdout == "3 set()\n"


def test_the_profilers_list_kernels_and_blocks(init, capsys):
    init(kernel_profiler=True)
    sn.root.pointer(sn.i, 9).place(x := sn.field(sn.i32))

    @sn.kernel
    def touch():
        for n in range(7):
            x[n] = 1

    touch()
    touch()
    sn.profiler.print_kernel_profiler_info()
    sn.profiler.print_memory_profiler_info()
    shown = capsys.readouterr().out
    assert "touch" in shown and "pointer[9]" in shown and " 7 " in shown
    assert sn.profiler.query_kernel_profiler_info("touch").counter == 2
