"""The parts of the language that came with Taichi's programs."""

import math
import warnings

import numpy as np
import pytest
from helpers import cells

import snodes as sn

pytestmark = pytest.mark.usefixtures("arch")
Array = sn.types.ndarray()


def test_a_loop_over_a_fields_own_node_has_its_offset():
    sn.root.pointer(sn.i, 16).place(x := sn.field(sn.i32), offset=(-8,))
    x[-3] = 5

    @sn.kernel
    def total(nodes: sn.template()) -> int:
        found = 0
        for i in nodes:
            found += x[i] * i
        return found

    assert total(x.parent(0)) == total(x.snode) == -15


def test_a_field_that_is_one_list_has_its_methods():
    item = sn.types.struct(a=sn.i32, b=sn.f32)
    sn.root.dynamic(sn.i, 64).place(items := item.field())

    @sn.kernel
    def refill(n: int) -> int:
        items.deactivate()
        for i in range(n):
            items.append(item(i, 0.5))
        return items.length()

    assert (refill(9), refill(3), sorted(items.a.to_coo()[1])) == (9, 3, [0, 1, 2])


def test_the_items_of_a_list_hold_arrays(tmp_path):
    def history():
        (node := sn.root.dynamic(sn.i, 1024, 4)).dense(sn.j, 3).place(x := sn.field(sn.i32))
        return node, x

    (node, x), (_, loaded) = history(), history()
    x[5, 2] = 7
    expected = {(i, j): 7 * ((i, j) == (5, 2)) for i in range(6) for j in range(3)}
    sn.save(tmp_path / "list", x=x)
    sn.load(tmp_path / "list", x=loaded)
    assert cells(x) == cells(loaded) == expected and sn.length(node, []) == 6
    node.deactivate_all()
    x[6, 0] = 1
    assert x[5, 2] == 0 and len(cells(x)) == 21


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_frexp_is_cs(dtype):
    @sn.kernel
    def split(x: Array, powers: Array):
        for i in x:
            x[i], powers[i] = sn.frexp(x[i])

    given = np.array([0, -0.0, 1, -0.75, 1e-30, 3e38, np.inf, np.nan, np.finfo(dtype).tiny], dtype)
    split(fractions := given.copy(), powers := np.zeros(len(given), np.int32))
    np.testing.assert_array_equal([fractions, powers], np.frexp(given))


def test_logical_operators_and_operators_as_methods():
    @sn.kernel
    def run(a: int, b: float) -> sn.types.vector(6, float):
        pair = sn.logical_or(sn.Vector([a, 0]), 0.0)
        return [sn.logical_and(a, b), sn.logical_not(b), *pair, a.__truediv__(4), b.__rsub__(1)]

    assert list(run(2, 0.25)) == [1, 0, 1, 0, 0.5, 0.75]


def test_a_literal_that_does_not_fit_wraps_with_a_warning():
    @sn.kernel
    def run() -> int:
        return sn.u8(300)

    with pytest.warns(UserWarning, match="300 does not fit in u8, so it wraps round to 44"):
        assert run() == 44


def test_an_argpack_holds_values_arrays_and_other_packs():
    inner = sn.types.argpack(gain=sn.math.vec2)
    outer = sn.types.argpack(target=Array, shift=int, inner=inner)

    @sn.kernel
    def run(pack: outer):
        for i in pack.target:
            pack.target[i] = pack.inner.gain.sum() * i + pack.shift

    run(pack := outer(np.zeros(3), 1, inner([1, 2])))
    pack.shift = 10
    first, _ = pack.target.tolist(), run(pack)
    assert (first, pack.target.tolist()) == ([1, 4, 7], [10, 13, 16])


def test_arrays_clamp_and_make_elements_of_their_last_axes():
    @sn.kernel
    def run(x: sn.types.ndarray(boundary="clamp", element_dim=1), i: int) -> float:
        sn.static_assert(x.element_shape() == [2])
        return x[i].y

    assert [run(np.arange(6.0).reshape(3, 2), i) for i in (-9, 1, 3)] == [1, 3, 5]


def test_a_dataclass_has_defaults():
    @sn.dataclass
    class Ball:
        radius: float = 1.5
        colour: sn.math.vec3 = (1, 0, 0)
        mass: float

    @sn.kernel
    def run() -> float:
        return Ball(mass=2).radius + Ball(3).radius + Ball().colour.x

    assert run() == 5.5 and Ball().mass == 0


def test_keep_dims_and_the_attributes_of_fields_arrays_and_types():
    pairs, array = sn.Struct.field({"a": float, "b": sn.math.vec2}, 3), sn.Matrix.ndarray(2, 3, float, 4)
    assert pairs.keys == ["a", "b"] and pairs.get_member_field("b").to_numpy(keep_dims=True).shape == (
        3,
        2,
        1,
    )
    assert (array.n, array.m, array.element_shape) == (2, 3, (2, 3)) and isinstance(array, sn.MatrixNdarray)
    assert isinstance(pairs.a, sn.ScalarField) and not isinstance(pairs.b, sn.ScalarField)
    tests = sn.types.is_integral, sn.types.is_real, sn.types.is_signed, sn.types.is_tensor
    assert [[test(x) for test in tests] for x in (sn.u8, sn.f32)] == [[1, 0, 0, 0], [0, 1, 0, 0]]


@pytest.mark.large
def test_copies_to_and_from_torch():
    torch, x = pytest.importorskip("torch"), sn.Struct.field({"a": float, "b": sn.math.vec2}, 3)
    x.from_torch({"a": torch.ones(3, requires_grad=True), "b": torch.arange(6.0).reshape(2, 3).T})
    assert x.to_torch()["b"].tolist() == [[0, 3], [1, 4], [2, 5]] and x[2].a == 1


@sn.real_func
def mixed(x: float, turns: int, pair: sn.math.vec2) -> sn.math.vec2:
    for _ in range(turns):
        for n in sn.static(range(20)):
            pair = sn.Vector([pair.y, sn.floor(x * n + pair.x) % 7])
        if pair.y == 3:
            return pair + 10
    return pair


def test_a_real_func_is_compiled_once_and_gives_what_an_inlined_one_does(init):
    def run():
        @sn.kernel
        def fill(out: Array):
            for i in range(out.shape[0]):
                for n in sn.static(range(4)):
                    if i % 3:
                        out[i, n] = mixed(i + n, i % 5, [n, 1]).sum()

        fill(out := np.zeros((50, 4), np.float32))
        return out.tolist(), fill.source().count("floor(")

    (shared, short), _ = run(), init(disable_optimisations="outlining")
    inlined, long = run()
    assert shared == inlined and 3 * short < long


def test_a_real_func_changes_a_reference_and_may_not_call_itself():
    @sn.real_func
    def double(x: sn.ref(float)):
        x *= 2

    @sn.real_func
    def forever(n: int) -> int:
        return forever(n)

    @sn.kernel
    def run(recurs: sn.template()) -> float:
        x = 1.5
        double(x)
        return forever(1) if sn.static(recurs) else x

    assert run(False) == 3
    with pytest.raises(sn.KernelSyntaxError, match="calls itself"):
        run(True)


def test_a_func_may_call_itself_with_another_template_argument():
    class Tree:
        def __init__(self, weight, *children):
            self.weight, self.children = weight, children

        @sn.func
        def total(self, x):
            result = self.weight * x
            for child in sn.static(self.children):
                result += child.total(x + 1)
            return result

    @sn.func
    def power(x, n: sn.template()):
        if sn.static(n == 0):
            return 1
        else:
            return x * power(x, n - 1)

    @sn.kernel
    def run(x: int, n: sn.template()) -> int:
        return tree.total(x) + power(x, n)

    tree = Tree(1, Tree(10, Tree(100)), Tree(1000))
    assert run(2, 5) == 2 + 30 + 400 + 3000 + 32
    tree.children[0].children[0].weight = 0
    assert run(2, 5) == 2 + 30 + 3000 + 32
    with pytest.raises(sn.CompilationError, match="deep"):
        run(2, -1)


@pytest.mark.parametrize("count", [1, 2, 65, 129, 1000, pytest.param(64**3 + 77, marks=pytest.mark.large)])
def test_sorting_and_running_totals(count):
    numbers = np.random.default_rng(count).integers(-50, 50, count)
    keys, rows, totals = sn.field(float, count, offset=-5), sn.field(int, count), sn.field(int, count + 1)
    keys.from_numpy(given := np.where(numbers == 7, math.nan, numbers))
    rows.from_numpy(np.arange(count))
    totals.from_numpy(np.append(numbers, 9))
    sn.algorithms.parallel_sort(keys, rows)
    sn.algorithms.PrefixSumExecutor(count).run(totals)
    np.testing.assert_array_equal([keys.to_numpy(), given[rows.to_numpy()]], [np.sort(given)] * 2)
    assert totals.to_numpy().tolist() == [*np.cumsum(numbers), 9] and len({*rows.to_numpy()}) == count


def test_a_graphics_back_end_is_the_best_that_is_present(capsys):
    with warnings.catch_warnings(action="error"):
        sn.init(arch=sn.vulkan, log_level=sn.ERROR)
    assert not sn.is_logging_effective(sn.INFO) and sn.field(int, 1)[0] == 0
    sn.set_logging_level(sn.INFO)
    assert sn.is_logging_effective(sn.WARN)
