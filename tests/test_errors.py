import traceback

import pytest
from helpers import GRIDS, every_grid, import_file, nonzero, raises_by_sync, run_script

import snodes as sn

pytestmark = pytest.mark.usefixtures("arch")

MISTAKES = [
    ("y = missing + 1", "missing", NameError, "not defined"),
    ("y = x[1, 2]", "x[1, 2]", IndexError, "takes 1 indices, not 2"),
    ("y = x[0.5]", "x[0.5]", TypeError, "must be an integer"),
    ("y = v[3]", "v[3]", IndexError, "outside a 2 vector"),
    ("y = v + sn.Vector([1, 2, 3])", "v + sn.Vector([1, 2, 3])", TypeError, "do not match"),
    ("y = v.z", "v.z", TypeError, "no attribute 'z'"),
    ("x[0] = v", "x[0] = v", TypeError, "in a scalar"),
    ("n = 2", "n = 2", TypeError, "cannot be assigned"),
    ("y = 1.5 & n", "1.5 & n", TypeError, "does not take f32"),
    ("y = sn.static(n)", "sn.static(n)", TypeError, "known when the kernel is compiled"),
    ("y = math.sin(n)", "math.sin(n)", TypeError, "only constants"),
    ("y = lambda: 1", "lambda: 1", SyntaxError, "Lambda"),
    ("a, b, c = v", "a, b, c = v", TypeError, "2 values into 3"),
    ("for i in range(n): break", "break", SyntaxError, "parallel loop"),
    ("for i, j in x: pass", "for i, j in x: pass", IndexError, "1 indices, not 2"),
    ("for i in [1, 2]: pass", "for i in [1, 2]: pass", TypeError, "static"),
    ("if n: return", "return", SyntaxError, "only at its end"),
    ("if v: pass", "if v: pass", TypeError, "neither true nor false"),
    ("y = forever(n)", "forever(n)", SyntaxError, "calls itself"),
    ("run(1)", "run(1)", SyntaxError, "only Python can call it"),
    ("y = [0 for _ in range(10**12)]", "[0 for _ in range(10**12)]", SyntaxError, "limit is 20,000"),
    (
        "for i in sn.static(sn.ndrange(999, 999)): pass",
        "for i in sn.static(sn.ndrange(999, 999)): pass",
        SyntaxError,
        "998,001",
    ),
    ("y = sn.Texture", "sn.Texture", NotImplementedError, "does not offer"),
    ("sn.static_assert(False, 'no')", "sn.static_assert(False, 'no')", sn.CompilationError, "no"),
]
PROGRAM = """import math
import snodes as sn
x = sn.field(sn.f32, shape=4)
@sn.func
def forever(k):
    return forever(k)
@sn.kernel
def run(n: int):
    v = sn.Vector([1, 2])
    {}
"""


@pytest.mark.parametrize(
    ("line", "culprit", "error", "message"), MISTAKES, ids=[each[0] for each in MISTAKES]
)
def test_a_compile_error_underlines_the_users_expression(tmp_path, line, culprit, error, message):
    path = tmp_path / "mistake.py"
    path.write_text(PROGRAM.format(line))
    with pytest.raises(error, match=message) as caught:
        import_file(path).run(1)
    shown = "".join(traceback.format_exception(caught.value))
    assert isinstance(caught.value, sn.CompilationError)
    assert (
        f'"{path}", line 10, in run\n    {line}\n    {" " * line.index(culprit)}{"^" * len(culprit)}\n'
        in shown
    )
    assert [frame.filename for frame in traceback.extract_tb(caught.tb)] == [__file__]


def test_an_error_in_a_func_shows_the_call_too():
    @sn.func
    def inner(x):
        return x[0]

    @sn.kernel
    def outer():
        inner(1)

    with pytest.raises(TypeError, match=r"(?s)in outer.*inner\(1\).*in inner.*x\[0\]"):
        outer()


def test_a_bad_heading_is_named():
    @sn.kernel
    def untyped(a):
        pass

    @sn.kernel
    def unannounced():
        return 1

    with pytest.raises(SyntaxError, match="`a` needs a type"):
        untyped(1)
    with pytest.raises(SyntaxError, match="needs a return type"):
        unannounced()


@every_grid
def test_out_of_range_reads_give_zero_and_writes_are_errors(grid, init):
    def program():
        x = sn.field(sn.i32)
        grid().place(x)
        x[0, 0] = 1

        @sn.kernel
        def read(i: sn.i64) -> int:
            return x[i, 0]

        @sn.kernel
        def write(i: sn.i64):
            x[i, 0] = 9

        return x, read, write

    outside = [2**32, -(2**40), *([] if grid is GRIDS["hash"] else [-1, 24])]
    x, read, write = program()
    for i in outside:
        assert read(i) == x[i, 0] == 0
        with raises_by_sync(
            IndexError, rf"(?s)in write: index \[{i}, 0\].*test_errors.py.*x\[i, 0\] = 9"
        ) as caught:
            write(i)
        assert isinstance(caught.value, RuntimeError)
    assert nonzero(x) == {(0, 0): 1}
    init(debug=True)
    x, read, _ = program()
    with raises_by_sync(sn.OutOfRangeError, "in read"):
        read(outside[-1])


@pytest.mark.core
def test_the_first_errors_task_finishes_and_later_work_is_skipped():
    x, later = sn.field(sn.i32, shape=1000), sn.field(sn.i32)
    top = sn.root.pointer(sn.i, 2).place(later)
    later[1] = 5

    @sn.kernel
    def faulty(by: int):
        for n in x:
            x[n + by] += 1
        later[0] += 1

    faulty(0)
    top.deactivate_all()
    later[1] = 5
    with raises_by_sync(sn.OutOfRangeError, r"\[1000\]"):
        faulty(1)
        faulty(-1)
        top.deactivate_all()
    assert (x.to_numpy().sum(), nonzero(later)) == (1999, {(1,): 5})
    faulty(0)
    assert later[0] == 1


def test_an_error_that_nobody_collects_is_printed_at_exit(arch, tmp_path):
    script = f"""
        import snodes as sn
        sn.init(arch="{arch}")
        x = sn.field(sn.i32, shape=2)
        @sn.kernel
        def write():
            x[5] = 1
        write()
    """
    assert "index [5] is outside [0:2]" in run_script(tmp_path / "lost.py", script)[1]


def test_taichis_exception_names_are_aliases():
    assert issubclass(sn.LayoutError, sn.TaichiCompilationError)
    assert issubclass(sn.OutOfRangeError, sn.TaichiRuntimeError)
    assert all(issubclass(getattr(sn, name), sn.SnodesError) for name in sn.__all__ if name.endswith("Error"))


def test_a_kernel_of_several_loops_keeps_its_arguments_and_its_errors_over_many_calls():
    x, y = sn.field(sn.i32, 8), sn.field(sn.i32, 8)

    @sn.kernel
    def step(amount: int, shift: int):
        for i in x:
            x[i + shift] += amount
        for i in y:
            y[i] += x[i]

    for n in range(1, 21):
        step(n, 0)
    with pytest.raises(sn.OutOfRangeError):
        step(0, 1), step(100, 0), sn.sync()
    assert (x[3], y[3]) == (210, 1540)
    step(1, 0)
    assert (x[3], y[3]) == (211, 1751)
