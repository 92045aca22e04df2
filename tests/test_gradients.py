"""Tapes, forward mode, and the ways to steer them."""

import inspect

import numpy as np
import pytest
from helpers import REPOSITORY, cells, every_grid, import_file

import snodes as sn
from snodes.ad import recording, snapshots
from snodes.ad.rules import SLOPES, STEPS
from snodes.ir.intrinsics import INTRINSICS, spelling


@pytest.fixture(autouse=True)
def _wide(init):
    init(default_fp=sn.f64)


def numbers(*values, dtype=sn.f64):
    field = sn.field(dtype, len(values), needs_grad=True)
    field.from_numpy(np.array(values))
    return field


def scalar():
    return sn.field(float, (), needs_grad=True)


@sn.kernel
def total(x: sn.template(), loss: sn.template()):
    for i in sn.grouped(x):
        loss[None] += x[i]


@sn.kernel
def square(x: sn.template()):
    for i in sn.grouped(x):
        x[i] *= x[i]


def test_a_field_that_is_overwritten_has_its_gradient_by_the_start_and_its_values_of_the_end():
    x, loss = numbers(1, 2, 3), scalar()
    with sn.ad.Tape(loss):
        square(x)
        square(x)
        total(x, loss)
    assert (x.grad.to_numpy().tolist(), x.to_numpy().tolist(), loss[None]) == ([4, 32, 108], [1, 16, 81], 98)


def test_components_that_lie_together_each_get_their_own():
    x, loss = sn.Vector.field(3, float, (2, 4), needs_grad=True), scalar()

    @sn.kernel
    def use():
        for i in range(4):
            x[1, i] = x[0, i].zxy * sn.Vector([1, 2, 3])
        for i in range(4):
            loss[None] += x[1, i].sum()

    with sn.ad.Tape(loss):
        use()
    assert x.grad.to_numpy().tolist() == [[[2, 3, 1]] * 4, [[0, 0, 0]] * 4]


@every_grid
def test_a_cell_that_is_cleared_keeps_its_gradient(grid):
    x, loss = sn.field(float, needs_grad=True), scalar()
    grid().place(x)
    x[3, 20] = 3
    with sn.ad.Tape(loss):
        square(x)
        total(x, loss)
        sn.deactivate_all_snodes()
        x[1, 1] = 5
        total(x, loss)
    assert (x.grad[3, 20], x.grad[1, 1], x[3, 20], loss[None]) == (6, 0, 0, 14)
    assert len(cells(x.grad)) <= 32


def test_forward_mode_forgets_another_kernels_locals():
    x, loss = numbers(1, 2), scalar()

    @sn.kernel
    def summed():
        found = 0.0
        for i in x:
            found += x[i] ** 2
        loss[None] = found

    for _ in range(2):
        with sn.ad.FwdMode(loss, x, [1, 10]):
            summed()
        assert loss.dual[None] == 42


def test_shared_extremes_beside_an_append_have_duals():
    x, most, product, bag = numbers(1, 5, 2), scalar(), scalar(), sn.field(float)
    sn.root.dynamic(sn.i, 8).place(bag)
    product[None] = 2

    @sn.kernel
    def gather():
        for i in x:
            bag.append(x[i])
            sn.atomic_max(most[None], x[i] ** 2)
            sn.atomic_mul(product[None], x[i])

    with sn.ad.FwdMode(most, [x, product], [[1, 10, 100], [1000]]):
        gather()
    assert (most.dual[None], product.dual[None]) == pytest.approx((100, 2 * (10 + 20 + 500) + 10_000))


def test_every_intrinsic_of_floats_has_a_slope():
    of_floats = {
        name for name, each in INTRINSICS.items() if spelling(each.llvm, sn.f64) and not each.compares
    }
    assert of_floats <= {*SLOPES, *STEPS}


@pytest.mark.parametrize("n", [2, pytest.param(3, marks=pytest.mark.large)])
@pytest.mark.parametrize("spread", [0, 0.3])
def test_decompositions_have_gradients_at_the_identity_too(n, spread):
    f, loss = sn.Matrix.field(n, n, float, 3), scalar()
    f.from_numpy(np.eye(n) + spread * np.random.default_rng(0).standard_normal((3, n, n)))

    @sn.kernel
    def energy():
        for i in f:
            (u, s, v), (values, axes) = sn.svd(f[i]), sn.sym_eig(f[i] + f[i].transpose())
            cubed = axes @ sn.Matrix([[values[a] ** 3 * (a == b) for a in range(n)] for b in range(n)])
            found = u @ (s * s) @ v.transpose() + cubed @ axes.transpose() + sn.polar_decompose(f[i])[0]
            loss[None] += found[0, 1] + 2 * found[0, 0]

    assert sn.ad.check(energy, loss, f) < 1e-5


def test_random_numbers_are_the_same_on_the_way_back():
    x, drawn, loss = numbers(*[1] * 50), sn.field(float, 50), scalar()

    @sn.kernel
    def jitter():
        for i in x:
            drawn[i] = sn.random()
            x[i] *= drawn[i]

    with sn.ad.Tape(loss):
        sn.ad.repeat(jitter, 3)
        total(x, loss)
    assert x.grad.to_numpy() == pytest.approx(x.to_numpy()) and np.ptp(x.to_numpy()) > 0.1


@pytest.mark.parametrize("dtype", [sn.f16, sn.bf16, sn.f32])
def test_a_small_type_has_a_gradient_as_though_it_did_not_round(dtype):
    x, loss = numbers(1.5, -3, dtype=dtype), scalar()
    with sn.ad.Tape(loss):
        square(x)
        total(x, loss)
    assert x.grad.to_numpy().tolist() == [3, -6]


def test_a_packed_field_passes_gradients_on():
    x, packed, loss = numbers(1.5, -3), sn.field(sn.types.quant.fixed(12, max_value=16)), scalar()
    (word := sn.BitpackedFields(32)).place(packed)
    sn.root.dense(sn.i, 2).place(word)
    with sn.ad.Tape(loss):
        packed.copy_from(x)
        square(packed)
        total(packed, loss)
    assert x.grad.to_numpy() == pytest.approx([3, -6], rel=0.01)


def test_a_ray_has_gradients_by_its_field_and_its_direction():
    x, way, loss = sn.field(float), numbers(1, 0.37), scalar()
    sn.root.pointer(sn.ij, 4).dense(sn.ij, 4).place(x)
    x.from_coo(at := np.argwhere(np.ones((8, 8))) + 4, np.sin(at.sum(axis=1)) + 2)

    @sn.kernel
    def shine():
        light = 1.0
        for cell, enter, leave in sn.ray(x, [0.1, 3.3], [way[0], way[1]], 30):
            light *= sn.exp(-0.1 * x[cell] * (leave - enter))
        loss[None] += light

    assert sn.ad.check(shine, loss, x, way) < 1e-5 and 0 < loss[None] < 0.5


def test_arrays_have_gradients():
    x, between, loss = (
        sn.ndarray(float, 3, needs_grad=True),
        sn.ndarray(float, 3),
        sn.ndarray(float, (), needs_grad=True),
    )
    x.from_numpy(np.array([1.0, 2, 3]))

    @sn.kernel
    def cube(source: sn.types.ndarray(), target: sn.types.ndarray()):
        for i in source:
            target[i] = source[i] ** 3

    @sn.kernel
    def add(source: sn.types.ndarray(), target: sn.types.ndarray()):
        for i in source:
            target[None] += source[i]

    with sn.ad.Tape(loss):
        cube(x, between)
        cube(x, x)
        add(between, loss)
        add(x, loss)
    assert x.grad.to_numpy().tolist() == [6, 24, 54]
    with pytest.raises(sn.GradientError, match="use an `ndarray`"), sn.ad.Tape(loss):
        cube(x, copied := np.zeros(3))
        add(copied[1:], loss)
    with pytest.raises(sn.GradientError, match="view of a field"), sn.ad.Tape(loss):
        add(numbers(1, 2), loss)
    with pytest.raises(sn.GradientError, match="copy_from"), sn.ad.Tape(loss):
        numbers(1, 2, 3).from_numpy(x)


@every_grid
def test_gradients_add_up_over_tapes_although_the_kernels_work_in_place(grid):
    x, loss = sn.field(float, needs_grad=True), scalar()
    grid().place(x, offset=(-4, 0))
    for turn in range(3):
        x[-3, 20] = 2
        with sn.ad.Tape(loss, clear_gradients=False):
            square(x)
            total(x, loss)
        assert x.grad[-3, 20] == 4 * (turn + 1)


def test_a_graph_that_has_run_before_is_recorded():
    x, loss, builder = numbers(1), scalar(), sn.graph.GraphBuilder()
    builder.dispatch(square, x)
    graph = builder.compile()
    for _ in range(3):
        graph.run({})
    with sn.ad.Tape(loss):
        graph.run({})
        graph.run({})
        total(x, loss)
    assert x.grad[0] == 4


def test_a_loss_that_python_sets_warns():
    x, loss = numbers(1), scalar()
    with pytest.warns(UserWarning, match="Python set the loss"), sn.ad.Tape(loss):
        total(x, loss)
        loss[None] /= 2


def test_a_kernels_own_adjoint():
    @sn.data_oriented
    class Layer:
        x, y = numbers(1, 2), numbers(0, 0)

        @sn.kernel
        def apply(self, gain: float):
            for i in self.x:
                self.y[i] += gain * self.x[i] ** 2

    (layer := Layer()).apply(3)
    layer.y.grad.fill(1)
    layer.apply.grad(3)
    assert (layer.x.grad.to_numpy().tolist(), layer.y.to_numpy().tolist()) == ([6, 12], [3, 12])
    sn.ad.clear_all_gradients()
    assert not layer.x.grad.to_numpy().any()
    with pytest.warns(UserWarning, match="overwrites what it reads"):
        square.grad(layer.x)


def test_gradients_can_be_replaced_and_stopped():
    x, y, z, loss = numbers(2), numbers(3), numbers(4), scalar()

    @sn.ad.grad_replaced
    def rough(field):
        square(field)

    @sn.ad.grad_for(rough)
    def _(field):
        field.grad[0] *= field[0] + 100

    @sn.kernel
    def stopped():
        sn.stop_grad(z)
        loss[None] += z[0] * x[0]

    with sn.ad.Tape(loss):
        rough(x)
        sn.ad.no_grad(square)(y)
        total(y, loss)
        stopped()
    assert (x.grad[0], y.grad[0], z.grad[0]) == (4 * 104, 0, 0)


def test_check_finds_a_wrong_gradient():
    x, loss = numbers(2), scalar()
    with pytest.raises(sn.GradientError, match="finite differences give"):
        sn.ad.check(lambda: (sn.ad.no_grad(square)(x), total(x, loss)), loss, x)


def test_what_has_no_gradient_is_an_error():
    x, constant, loss = numbers(2), sn.field(float, 1), scalar()

    @sn.kernel
    def by_bits():
        loss[None] += sn.bit_cast(sn.bit_cast(x[0], sn.i64) + 1, sn.f64)

    with pytest.raises(sn.GradientError, match="bits"), sn.ad.Tape(loss):
        by_bits()
    with (
        pytest.raises(sn.GradientError, match="derivatives of derivatives"),
        sn.ad.Tape(loss),
        sn.ad.Tape(loss),
    ):
        pass
    with sn.ad.Tape(loss):
        total(constant, loss)
    with pytest.raises(sn.GradientError, match="needs_grad"):
        _ = constant.grad


@sn.kernel
def wobble(x: sn.template()):
    for i in x:
        x[i] += 0.001 * sn.sin(x[i])


@pytest.mark.large
def test_repeat_takes_memory_as_the_root_of_the_steps(monkeypatch):
    monkeypatch.setattr(recording, "_SHORTEST_SEGMENT", 0)
    x, loss, held, close = numbers(*[1] * 2**15), scalar(), [], snapshots.Store.close
    monkeypatch.setattr(
        snapshots.Store,
        "close",
        lambda self: (held.append(sum(x._nbytes for x in self._chunks)), close(self)),
    )
    for steps in (100, 1000):
        x.fill(1)
        with sn.ad.Tape(loss):
            sn.ad.repeat(lambda: wobble(x), steps)
            total(x, loss)
        assert x.grad[7] == pytest.approx(np.sin(x[7]) / np.sin(1), rel=1e-3)
    assert held[1] <= 4 * held[0] and held[1] < 1000 * 2**18 / 5


@pytest.mark.large
def test_a_tape_past_the_memory_limit_names_repeat(init):
    init(default_fp=sn.f64, memory_limit=2**25)
    x, loss = numbers(*[1] * 2**15), scalar()
    with pytest.raises(sn.OutOfMemoryError, match=r"ad\.repeat"), sn.ad.Tape(loss):
        for _ in range(300):
            wobble(x)
    with sn.ad.Tape(loss):
        sn.ad.repeat(lambda: wobble(x), 300)
        total(x, loss)
    assert x.grad[0] > 0


@pytest.mark.large
@pytest.mark.parametrize("binned", [pytest.param(False, marks=pytest.mark.long), True])
@pytest.mark.parametrize("material", ["fluid", pytest.param("elastic", marks=pytest.mark.long)])
def test_the_mpm_workload_as_it_stands(init, tmp_path, material, binned):
    text = (REPOSITORY / "benchmarks" / "workloads.py").read_text()
    (tmp_path / "wide.py").write_text(text.replace("sn.f32", "sn.f64"))

    def made(path, dtype):
        init(default_fp=dtype)
        workload = import_file(path).mpm(sn, side=4, material=material, binned=binned, motion="drift")
        return workload.step, inspect.getclosurevars(workload.answers).nonlocals["v"]

    @sn.kernel
    def kinetic(v: sn.template(), wind: sn.template(), loss: sn.template()):
        for p in v:
            loss[None] += (v[p] - sn.Vector(wind)).norm_sqr() / 2

    step, v = made(REPOSITORY / "benchmarks" / "workloads.py", sn.f32)
    along, start, loss = np.random.default_rng(0).standard_normal((*v.shape, 3)), v.to_numpy(), scalar()
    wind = tuple(start.mean(axis=0).tolist())
    _ = v.grad
    with sn.ad.Tape(loss):
        sn.ad.repeat(step, 50)
        kinetic(v, wind, loss)
    slope, ends = (v.grad.to_numpy() * along).sum(), []
    for by in (1e-5, -1e-5):
        step, v = made(tmp_path / "wide.py", sn.f64)
        v.from_numpy(start + by * along)
        for _ in range(50):
            step()
        ends.append(((v.to_numpy() - wind) ** 2).sum() / 2)
    assert slope == pytest.approx((ends[0] - ends[1]) / 2e-5, rel=0.01)


class TestPyTorch:
    @pytest.fixture
    def torch(self):
        return pytest.importorskip("torch")

    @pytest.fixture
    def given(self, torch, arch):
        device = "cpu" if arch == "cpu" else "cuda"
        return torch.linspace(0.1, 1, 6, dtype=torch.float64, device=device).requires_grad_()

    @pytest.mark.large
    def test_gradcheck_passes_on_a_sparse_kernel(self, torch, given):
        grid = sn.field(float)
        (top := sn.root.hash(sn.i)).dense(sn.i, 4).place(grid)

        @sn.kernel
        def smooth(x: sn.types.ndarray(), out: sn.types.ndarray()):
            for p in x:
                grid[100 * (p // 2)] += sn.sin(x[p])
            for i in grid:
                grid[i] *= grid[i]
            for p in out:
                out[p] = grid[100 * (p // 2)] * x[p]

        @sn.ad.torch_function
        def layer(x):
            top.deactivate_all()
            smooth(x, out := torch.zeros_like(x))
            return out

        assert torch.autograd.gradcheck(lambda x: layer(layer(2 * x)), given, nondet_tol=1e-12)
        with pytest.raises(sn.GradientError, match="PyTorch's"):
            sn.ad.torch_function(lambda x: layer.__wrapped__(x * 2))(given)

    @pytest.mark.large
    def test_a_tape_gives_a_tensor_its_gradient(self, given):
        loss = scalar()

        @sn.kernel
        def squares(x: sn.types.ndarray()):
            for i in x:
                loss[None] += x[i] ** 2

        with sn.ad.Tape(loss):
            squares(3 * given)
            squares(given[:])
            squares(given)
        assert given.grad.tolist() == pytest.approx((22 * given).tolist())

    @pytest.mark.large
    def test_a_tensors_gradient_is_passed_on_once_or_refused(self, torch, given):
        @sn.kernel
        def multiply(a: sn.types.ndarray(), b: sn.types.ndarray(), out: sn.types.ndarray()):
            for i in out:
                out[i] = a[i] * b[i]

        def product(a, b):
            multiply(a, b, out := torch.zeros_like(a))
            return out

        wrap, field = sn.ad.torch_function, sn.field(float, 6)
        (wrap(product)(given, given) + wrap(product)(given, given.detach())).sum().backward()
        assert given.grad.tolist() == pytest.approx((3 * given).tolist())
        for function in (lambda a: product(a, given), field.from_torch, lambda _: field.to_torch()):
            with pytest.raises(sn.GradientError):
                wrap(function)(given)
        with pytest.raises(sn.GradientError, match="PyTorch's"), sn.ad.Tape(scalar()):
            product(given, given) * 2


@pytest.mark.parametrize("kind", ["pointer", "bitmasked", "dynamic", "hash"])
@pytest.mark.parametrize("clears", [False, True])
def test_a_gradient_passes_through_a_cell_that_one_loop_activates_and_reads_back(kind, clears):
    x, loss, room = sn.field(float, 8, needs_grad=True), sn.field(float, ()), sn.field(float)
    node = sn.root.hash(sn.i) if kind == "hash" else getattr(sn.root, kind)(sn.i, 16)
    node.place(room)
    x.from_numpy(np.arange(8.0))

    @sn.kernel
    def run():
        for i in x:
            if i % 2:
                room[i] = 3 * x[i]
            loss[None] += room[i] ** 2

    with sn.ad.Tape(loss):
        run()
        clears and node.deactivate_all()
    assert x.grad.to_numpy().tolist() == [18 * i * (i % 2) for i in range(8)]
