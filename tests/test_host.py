"""What a container leaves of the machine, and cache folders that cannot be written."""

import os
import resource
import struct

import pytest
from helpers import run_script

import snodes as sn
from snodes import host
from snodes.runtime.cache import Cache
from snodes.runtime.session import session
from snodes_cpu import compiler, sharing

MACHINE = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


@pytest.fixture
def container(tmp_path, monkeypatch):
    """Lays out control groups on a machine of 16 cores."""
    monkeypatch.setattr(host, "_PROCESS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)

    def lay_out(groups, mounts, files):
        lines = [
            f"30 20 0:9 {root} {tmp_path / folder} rw shared:4 - {kind} none {options}"
            for root, folder, kind, options in [("/", "disk", "ext4", "rw"), *mounts]
        ]
        for name, text in (files | {"cgroup": groups, "mountinfo": "\n".join(lines)}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return lay_out


def test_the_tightest_limit_above_a_group_holds(container):
    files = {"v2/a/b/memory.max": "max", "v2/a/memory.max": 1 << 26, "v2/memory.max": 1 << 27}
    files |= {"v2/a/b/cpu.max": "250000 100000", "v2/a/cpu.max": "max 100000", "v2/c/memory.max": 1}
    container("0::/a/b", [("/", "v2", "cgroup2", "rw")], files)
    sn.init(sn.cpu)
    assert session().backend.total_memory == 1 << 26 and session().backend.description.endswith(" 3 threads")
    sn.reset()


def test_version_1_with_only_the_containers_groups_mounted(container):
    mounts = [("/box", "memory", "cgroup", "rw,memory"), ("/box", "cpu", "cgroup", "rw,cpu,cpuacct")]
    files = {"memory/memory.limit_in_bytes": 2**63 - 4096, "memory/job/memory.limit_in_bytes": 1 << 25}
    files |= {"cpu/job/cpu.cfs_quota_us": -1, "cpu/job/cpu.cfs_period_us": 100000}
    files |= {"cpu/cpu.cfs_quota_us": 50000, "cpu/cpu.cfs_period_us": 100000}
    container("4:memory:/box/job\n3:cpuset:/\n2:cpu,cpuacct:/box/job\n0::/", mounts, files)
    assert (host.total_memory(), host.count_threads(None), host.count_threads(8)) == (1 << 25, 1, 1)


@pytest.mark.parametrize(
    ("setting", "asked", "threads"),
    [("", None, 16), ("", 5, 5), ("", 99, 16), ("4", None, 4), ("4", 8, 4), ("32", None, 16), ("32", 20, 20)],
)
def test_without_control_groups_the_machine_is_the_limit(container, monkeypatch, setting, asked, threads):
    monkeypatch.setenv("NUMBA_NUM_THREADS", setting)
    assert (host.total_memory(), host.count_threads(asked)) == (MACHINE, threads)


def test_a_full_cache_stops_no_kernel_and_keeps_no_piece(tmp_path):
    script = f"""
        import resource, snodes as sn
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, {resource.getrlimit(resource.RLIMIT_FSIZE)[1]}))
        x = sn.field(sn.f32, 3_000_000)
        x.fill(1)
        print(x[7])
    """
    folders = dict.fromkeys(["SNODES_CACHE_DIR", "NUMBA_CACHE_DIR"], str(tmp_path / "cache"))
    assert run_script(tmp_path / "full.py", script, PYTHONDONTWRITEBYTECODE="1", **folders) == ("1.0\n", "")
    assert not list((tmp_path / "cache").iterdir())


class Compiler:
    identity = "any"

    def compile(self, source):
        return source.encode()


def test_an_entry_that_cannot_be_replaced_leaves_no_draft(tmp_path):
    cache = Cache(Compiler(), tmp_path)
    (blocked := tmp_path / f"{cache.key('x')}.code").mkdir()
    assert cache.compile("x") == b"x" and list(tmp_path.iterdir()) == [blocked]


def test_a_user_with_no_home_gets_no_folder_named_tilde(tmp_path, monkeypatch):
    for name in ("HOME", "XDG_CACHE_HOME", "SNODES_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    monkeypatch.chdir(tmp_path)
    assert Cache(Compiler(), host.cache_folder()).compile("x") == b"x" and not list(tmp_path.iterdir())


def test_strict_accounting_and_a_limit_on_address_space_are_respected(container, tmp_path, monkeypatch):
    container("0::/", [], {"sys/vm/overcommit_memory": 2, "meminfo": "MemFree: 1 kB\nCommitLimit:  65536 kB"})
    monkeypatch.setattr(host, "_KERNEL", tmp_path)
    assert host.total_memory() == 1 << 26 and not host.reserves_freely()
    monkeypatch.setattr(resource, "getrlimit", lambda _: (1 << 25, -1))
    assert host.total_memory() == 1 << 25


def test_pools_grow_by_copying_where_memory_cannot_be_remapped(monkeypatch):
    monkeypatch.setattr(host, "reserves_freely", lambda: False)
    monkeypatch.delattr(host, "remap")
    sn.init(sn.cpu)
    x = sn.field(sn.i32)
    sn.root.pointer(sn.i, 2**16).dense(sn.i, 256).place(x)

    @sn.kernel
    def add(blocks: int):
        for n in range(blocks):
            x[256 * n] += 1

    add(100), add(20_000)
    assert x.to_numpy().sum() == 20_100 and x[0] == 2
    sn.reset()


def test_a_read_only_install_with_no_home_runs_a_parallel_kernel(tmp_path):
    """Root may write anywhere, so a hook refuses each attempt."""
    script = """
        import os, sys
        def refuse(event, given):
            if event == "os.mkdir" or (event == "open" and given[2] & (os.O_WRONLY | os.O_RDWR)):
                raise PermissionError(13, "read-only")
        sys.addaudithook(refuse)
        import snodes as sn
        @sn.kernel
        def count() -> int:
            total = 0
            for n in range(10**7):
                total += n % 2
            return total
        print(count())
    """
    folders = {"HOME": "/dev/null", "SNODES_CACHE_DIR": "", "XDG_CACHE_HOME": ""}
    assert run_script(tmp_path / "bare.py", script, **folders) == ("5000000\n", "")


ON_MACOS = {
    "memset",
    "memcpy",
    "bzero",
    "__bzero",
    "malloc",
    "free",
    "clock_gettime",
    "usleep",
    "sched_yield",
}
ON_MACOS |= {f"pthread_{x}" for x in ("mutex_init", "mutex_lock", "mutex_unlock")}
ON_MACOS |= {f"pthread_cond_{x}" for x in ("init", "wait", "signal")} | {"powf"}


def test_the_code_compiles_for_macos_and_calls_only_what_that_has(monkeypatch):
    """For this machine's kind of processor, which is the only one that llvmlite knows."""
    sn.init(sn.cpu)
    x = sn.field(sn.f32)
    sn.root.pointer(sn.i, 64).dense(sn.i, 64).place(x)

    @sn.kernel
    def scatter(power: float):
        for n in range(10**6):
            x[n * 7 % 4096] += n**power

    triple = f"{'x86_64' if host.IS_X86 else 'arm64'}-apple-darwin23"
    scatter(1)
    monkeypatch.setattr(host, "SYSTEM", "darwin")
    monkeypatch.setattr(compiler.llvm, "get_process_triple", lambda: triple)
    for source in (scatter.source("llvm"), sharing.source()):
        binary = compiler.compile_text(source)
        assert binary.startswith(b"\xcf\xfa\xed\xfe") and set() < undefined_symbols(binary) <= ON_MACOS


def undefined_symbols(binary):
    """Of a Mach-O object."""
    at = 32
    while (command := struct.unpack_from("<6I", binary, at))[0] != 2:
        at += command[1]
    _, _, first, count, names, _ = command
    entries = struct.iter_unpack("<IBBHQ", binary[first : first + 16 * count])
    return {binary[names + at + 1 :].partition(b"\0")[0].decode() for at, kind, *_ in entries if kind == 1}
