"""What the windows draw, against pictures that NumPy works out pixel by pixel."""

import numpy as np
import pytest
from helpers import every_grid

import snodes as sn

pytestmark = pytest.mark.usefixtures("arch")
SIZE = (48, 32)
PIXELS = np.moveaxis(np.indices(SIZE), 0, -1) + 0.5
RED, GREEN, BLUE = np.eye(3)


def gui(**options):
    return sn.GUI("test", SIZE, show_gui=False, **options)


def window():
    return sn.ui.Window("test", SIZE, show_window=False)


def field_of(rows):
    rows = np.asarray(rows)
    field = sn.Vector.field(rows.shape[1], sn.f32, len(rows))
    field.from_numpy(rows)
    return field


def from_segment(a, b):
    a, b = np.multiply(a, SIZE), np.multiply(b, SIZE)
    along = np.clip((PIXELS - a) @ (b - a) / max((b - a) @ (b - a), 1e-9), 0, 1)
    return np.linalg.norm(PIXELS - a - along[..., None] * (b - a), axis=-1)


@pytest.mark.parametrize("count", [5, 300], ids=["waiting", "at once"])
def test_the_last_disc_on_a_pixel_gives_its_colour(count):
    rng, screen = np.random.default_rng(count), gui(background_color=0x000080)
    places, radii = rng.uniform(-0.2, 1.2, (count, 2)), rng.uniform(1, 40 / count**0.5, count)
    colours = rng.integers(0, 2**24, count)
    screen.circles(places, radii, colours)
    expected, is_edge = np.full((*SIZE, 3), (0, 0, 128 / 255)), np.zeros(SIZE, bool)
    for place, radius, colour in zip(places, radii, colours, strict=True):
        inside = radius - from_segment(place, place)
        expected[inside > 1] = sn.hex_to_rgb(colour)
        is_edge = (is_edge | (inside > -0.01)) & (inside < 1.01)
    assert (~is_edge).sum() > 300
    assert screen.get_image()[~is_edge, :3] == pytest.approx(expected[~is_edge], abs=1e-5)


@pytest.mark.parametrize(
    "ends", [[(0.1, 0.2), (0.3, 0.25)], [(-3, -2), (4, 3.1)], [(0.5, -1), (0.5, 2)], [(0.4, 0.4), (0.4, 0.4)]]
)
def test_a_line_has_round_ends_and_a_smooth_edge(ends):
    (screen := gui()).line(*ends, radius=3)
    assert screen.get_image()[..., 0] == pytest.approx(np.clip(3 - from_segment(*ends), 0, 1), abs=3e-3)


def test_calls_draw_in_order_and_show_starts_afresh():
    screen, middle = gui(background_color=0x00FF00), (24, 16, slice(3))
    screen.circle((0.5, 0.5), 0xFF0000, 9)
    screen.triangle((0, 0), (1, 0), (0.5, 1), 0x0000FF)
    assert screen.get_image()[middle] == pytest.approx(BLUE)
    screen.line((0, 0.5), (1, 0.5), 3, 0xFFFFFF)
    screen.circles(np.full((1000, 2), 0.5), 3, palette=[0, 0xFF0000], palette_indices=[0] * 999 + [1])
    assert screen.get_image()[middle] == pytest.approx(RED)
    screen.show()
    assert screen.frame == 1 and (screen.get_image()[..., :3] == GREEN).all()


def test_a_fast_gui_keeps_its_image():
    (screen := gui(fast_gui=True)).set_image(np.ones(SIZE))
    screen.show()
    assert screen.get_image().min() == 1


def test_places_that_are_not_finite_and_empty_arrays_draw_nothing():
    screen = gui()
    screen.circles(np.array([[np.nan, 0.5], [0.5, np.inf], [1e30, -1e30]]), 5)
    screen.lines(np.array([[np.nan, 0.5]]), np.array([[0.5, 0.5]]))
    screen.circles(np.empty((0, 2)))
    screen.arrows(np.empty((0, 2)), np.empty((0, 2)))
    assert not screen.get_image()[..., :3].any()


@pytest.mark.parametrize("channels", [(), (1,), (2,), (3,), (4,)])
@pytest.mark.parametrize("dtype", [sn.f32, sn.u8, sn.u16])
def test_an_image_is_the_same_from_a_field_or_an_array(channels, dtype):
    white = 1 if dtype is sn.f32 else dtype.high
    image = (np.random.default_rng(0).random(SIZE + channels) * white).astype(dtype.numpy)
    field = sn.Vector.field(*channels, dtype, SIZE) if channels else sn.field(dtype, SIZE, offset=(-3, 5))
    field.from_numpy(image)
    expected = np.atleast_3d(image)[..., :3] / white
    expected = np.pad(expected, [(0, 0), (0, 0), (0, 1)]) if channels == (2,) else expected + np.zeros(3)
    for given in (field, image, np.asfortranarray(image)):
        (screen := gui()).set_image(given)
        assert screen.get_image()[..., :3] == pytest.approx(expected, abs=1e-6)


def test_a_canvas_stretches_an_image_smoothly():
    (view := window()).get_canvas().set_image(np.array([[0.0], [1.0]]))
    expected = np.clip((np.arange(48) + 0.5) / 24 - 0.5, 0, 1)
    assert view.get_image_buffer_as_numpy()[:, 7, 1] == pytest.approx(expected, abs=1e-5)


@every_grid
def test_only_the_active_cells_of_a_sparse_field_are_drawn(grid):
    grid().place(places := sn.Vector.field(2, sn.f32))
    places.from_coo(np.argwhere(np.ones((4, 4))), np.full((16, 2), 0.5))
    (view := window()).get_canvas().circles(places, 0.1, RED)
    image = view.get_image_buffer_as_numpy()
    assert image[24, 16, 0] == 1 and image[0, 0, 0] == 0


def test_a_list_draws_its_items_and_a_debug_run_does_not_mind_the_gaps(init):
    init(debug=True, non_finite="error")
    sn.root.dynamic(sn.i, 64).place(places := sn.Vector.field(2, sn.f32))
    places.append([0.5, 0.5])
    (view := window()).get_canvas().circles(places, 0.1, RED)
    expected = np.clip(3.7 - from_segment((0.5, 0.5), (0.5, 0.5)), 0, 1)
    assert view.get_image_buffer_as_numpy()[..., 0] == pytest.approx(expected, abs=3e-3)


def test_a_window_outlives_init_and_takes_any_default_types(init):
    screen = gui()
    for options in ({}, {"default_fp": sn.f64, "default_ip": sn.i64}):
        init(**options)
        screen.circle((0.5, 0.5), radius=3)
        assert screen.get_image()[24, 16, 0] == 1


def test_triangles_blend_their_corners_and_leave_no_cracks():
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1], [0.37, 0.61]])
    indices = sn.Vector.field(3, sn.i32, 5)
    indices.from_numpy(np.array([[0, 1, 4], [2, 1, 4], [2, 3, 4], [3, 0, 4], [0, 1, 99]]))
    colours = field_of(np.column_stack([corners, np.ones(5)]))
    (view := window()).get_canvas().triangles(field_of(corners), indices=indices, per_vertex_color=colours)
    expected = np.dstack([PIXELS / SIZE, np.ones(SIZE)])
    assert view.get_image_buffer_as_numpy()[..., :3] == pytest.approx(expected, abs=1e-4)


def test_paint_that_is_not_opaque_lets_a_later_background_through():
    (canvas := (view := window()).get_canvas()).circles([[0.5, 0.5]], 5, (1, 0, 0, 0.25))
    canvas.set_background_color(BLUE)
    assert view.get_image_buffer_as_numpy()[3, 3] == pytest.approx([0.25, 0, 0.75, 1], abs=1e-5)


def test_text_starts_at_its_top_left_corner():
    (screen := gui()).text("H<b>\0{}", (0.25, 0.75), color=0x00FF00)
    inked = np.argwhere(screen.get_image()[..., 1])
    assert (
        inked[:, 0].min() in (12, 13)
        and 18 <= inked[:, 1].max() < 24
        and not screen.get_image()[..., 0].any()
    )


EYE, LAMP = np.array([0.4, 0.8, 3.0]), np.array([2.0, 3.0, 2.0])


def looking(view, is_perspective=True):
    """Its scene, and where the ray of each pixel starts and goes, by the camera's own matrices."""
    camera, scene = sn.ui.Camera(), view.get_scene()
    camera.position(*EYE)
    camera.lookat(0, 0, 0)
    camera.z_far(50)
    camera.projection_mode(sn.ui.ProjectionMode(not is_perspective))
    scene.set_camera(camera)
    scene.ambient_light((0.1, 0.1, 0.1))
    scene.point_light(LAMP, (0.8, 0.8, 0.8))
    to_world = np.linalg.inv(camera.get_view_matrix().astype(float) @ camera.get_projection_matrix(1.5))
    near, far = (np.dstack([2 * PIXELS / SIZE - 1, np.full((*SIZE, 2), (z, 1))]) @ to_world for z in (1, 0))
    starts, ends = near[..., :3] / near[..., 3:], far[..., :3] / far[..., 3:]
    return scene, starts, unit(ends - starts)


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def lit(places, normals):
    return 0.1 + 0.8 * np.maximum((unit(LAMP - places) * unit(normals)).sum(axis=-1, keepdims=True), 0)


def drawn(view, scene):
    view.get_canvas().scene(scene)
    return view.get_image_buffer_as_numpy()[..., :3]


def share_equal(image, expected):
    return np.isclose(image, expected, atol=5e-3).all(axis=-1).mean()


@pytest.mark.parametrize("is_perspective", [True, False])
def test_balls_hide_each_other_and_are_lit_as_a_ray_tracer_has_it(is_perspective):
    rng = np.random.default_rng(1)
    centres, colours, radii = rng.uniform(-1, 1, (20, 3)), rng.random((20, 3)), rng.uniform(0.1, 0.4, 20)
    centres[0], radii[0] = (1, 0, -4), 2.5
    scene, starts, ways = looking(view := window(), is_perspective)
    looks = {"per_vertex_color": field_of(colours), "per_vertex_radius": radii}
    scene.particles(field_of(centres), 0, index_count=7, **looks)
    scene.particles(centres, 0, index_offset=7, **looks)
    expected, nearest = np.zeros((*SIZE, 3)), np.full(SIZE, np.inf)
    for centre, colour, radius in zip(centres, colours, radii, strict=True):
        middle = ((centre - starts) * ways).sum(axis=-1)
        inside = radius**2 - ((starts + middle[..., None] * ways - centre) ** 2).sum(axis=-1)
        distance = np.where(inside > 0, middle - abs(inside) ** 0.5, np.inf)
        wins, nearest = distance < nearest, np.minimum(distance, nearest)
        places = starts[wins] + distance[wins, None] * ways[wins]
        expected[wins] = colour * lit(places, places - centre)
    assert share_equal(drawn(view, scene), expected) > 0.995
    assert ((view.get_depth_buffer_as_numpy() > 0) == (nearest < np.inf)).mean() > 0.995


@pytest.mark.parametrize("cells", [1, 60])
def test_a_floor_that_passes_behind_the_eye_is_whole(cells):
    x, z = np.meshgrid(*[np.linspace(-6, 6, cells + 1)] * 2, indexing="ij")
    first = np.arange(x.size).reshape(x.shape)[:-1, :-1].reshape(-1, 1)
    scene, starts, ways = looking(view := window())
    indices = first + np.array([0, 1, cells + 2, 0, cells + 2, cells + 1])
    scene.mesh(np.dstack([x, 0 * x, z]), indices.ravel(), color=GREEN)
    places = starts - starts[..., 1:2] / ways[..., 1:2] * ways
    is_floor = (ways[..., 1:2] < 0) & (abs(places).max(axis=-1, keepdims=True) < 6)
    assert share_equal(drawn(view, scene), is_floor * GREEN * lit(places, GREEN)) == 1


TRIANGLE = np.array([[-0.6, -0.4, 0], [0.5, -0.5, 0.2], [0, 0.6, -0.1]])


def test_instances_are_the_mesh_moved_by_each_matrix():
    matrices = np.tile(np.eye(4), (3, 1, 1))
    matrices[:, :3] += np.random.default_rng(2).uniform(-0.4, 0.4, (3, 3, 4))
    scene, *_ = looking(view := window())
    scene.mesh_instance(TRIANGLE, transforms=matrices, instance_offset=1)
    together, (scene, *_) = drawn(view, scene), looking(view)
    for matrix in matrices[1:]:
        scene.mesh(TRIANGLE @ matrix[:3, :3].T + matrix[:3, 3])
    assert together.any() and share_equal(together, drawn(view, scene)) > 0.995


def test_a_back_has_only_ambient_light_unless_it_is_two_sided():
    def brightest(corners, **options):
        scene, *_ = looking(view := window())
        scene.mesh(corners, color=(1, 1, 1), **options)
        return drawn(view, scene).max()

    assert brightest(TRIANGLE[::-1]) == pytest.approx(0.1)
    assert brightest(TRIANGLE[::-1], two_sided=True) == pytest.approx(brightest(TRIANGLE), abs=1e-3)


def test_a_wireframe_is_the_lines_along_its_edges():
    scene, *_ = looking(view := window())
    scene.mesh(TRIANGLE, show_wireframe=True)
    frame, (scene, *_) = drawn(view, scene)[..., 0] > 0, looking(view)
    scene.lines(TRIANGLE, 1, indices=[0, 1, 1, 2, 2, 0])
    assert frame.sum() > 30 and (frame == (drawn(view, scene)[..., 0] > 0)).all()


def test_a_line_that_passes_the_eye_is_cut_and_hidden_by_a_ball():
    scene, *_ = looking(view := window())
    scene.lines([[0, 0, -9], [0, 0, 9]], 3, color=RED)
    scene.particles([[0, 0, 0]], 0.3, GREEN)
    image = drawn(view, scene)
    assert image[:, 0, 0].max() == 1 and image[24, 16, 0] == 0 < image[24, 16, 1]


MISTAKES = {
    "two sides": lambda: sn.GUI("a", (0, 5)),
    r"shape \(n, 2\)": lambda: gui().circles(np.zeros((4, 3))),
    "one radius or as many": lambda: gui().circles(np.zeros((4, 2)), np.ones(3)),
    "differ in length": lambda: gui().lines(np.zeros((4, 2)), np.zeros((3, 2))),
    "whole number": lambda: gui().circle((0, 0), (0.5, 0.5, 0.5)),
    "from 0 to 1": lambda: gui().circles(np.zeros((1, 2)), palette=[1, 2], palette_indices=[2]),
    "but the window is": lambda: gui().set_image(np.zeros(SIZE[::-1])),
    "unsigned integers, not i32": lambda: gui().set_image(sn.field(sn.i32, SIZE)),
    "only 2 colours": lambda: window().get_canvas().circles(np.zeros((3, 2)), 1, RED, np.zeros((2, 3))),
    "2 or 3 numbers, not 4": lambda: window().get_scene().particles(sn.Vector.field(4, float, 3), 1),
    "struct field": lambda: window().get_scene().particles(sn.Struct.field({"a": float}, 3), 1),
    "red, green and blue": lambda: window().get_canvas().set_background_color(0xFFFFFF),
    "cannot look at": lambda: ((camera := sn.ui.Camera()).lookat(0, 1, 0), camera.get_view_matrix()),
}


@pytest.mark.parametrize(("words", "mistake"), MISTAKES.items(), ids=MISTAKES)
def test_a_mistake_is_named(words, mistake):
    with pytest.raises(sn.ArgumentError, match=words):
        mistake()
