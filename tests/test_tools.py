"""Image files, films and PLY files, read back by other libraries."""

import shutil
import subprocess

import numpy as np
import pytest
import trimesh
from PIL import Image

import snodes as sn
from snodes import tools

BYTES = np.random.default_rng(0).integers(0, 256, (5, 3, 4), np.uint8)


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_an_image_comes_back_and_has_y_up(channels, tmp_path):
    field = sn.Vector.field(channels, sn.f32, (5, 3))
    field.from_numpy((BYTES[..., :channels] + 0.5) / 255)
    tools.imwrite(field, path := tmp_path / "é a.png")
    assert (tools.imread(path) == BYTES[..., :channels]).all() and tools.imread(path, 3).shape == (5, 3, 3)
    assert np.atleast_3d(Image.open(path))[0, 4, 0] == BYTES[4, 2, 0]


def test_white_is_the_greatest_number_of_a_quantised_type(tmp_path):
    (field := sn.field(sn.types.quant.int(2, signed=False), (2, 2))).fill(2)
    tools.imwrite(field, tmp_path / "a.png")
    (gui := sn.GUI("", 2, show_gui=False)).set_image(field)
    assert tools.imread(tmp_path / "a.png").max() == 170 == round(gui.get_image()[0, 0, 0] * 255)


def test_images_as_other_programs_save_them(tmp_path):
    Image.fromarray(np.full((2, 3), 0x8000, np.uint16)).save(tmp_path / "deep.png")
    Image.new("RGB", (3, 2), (9, 8, 7)).quantize().save(tmp_path / "palette.png")
    (exif := Image.Exif())[0x112] = 6
    Image.new("RGB", (3, 2)).save(tmp_path / "turned.jpg", exif=exif)
    assert tools.imread(tmp_path / "deep.png").tolist() == [[[128]] * 2] * 3
    assert tools.imread(tmp_path / "palette.png")[0, 0].tolist() == [9, 8, 7]
    assert tools.imread(tmp_path / "turned.jpg").shape == (2, 3, 3)


def test_a_bad_image_or_name_leaves_the_old_file(tmp_path):
    (path := tmp_path / "a.txt").write_text("old")
    for image, words in (
        (BYTES, "must end in"),
        (BYTES.astype(int), "unsigned"),
        (BYTES[..., :2], "channels"),
    ):
        with pytest.raises(sn.ArgumentError, match=words):
            tools.imwrite(image, path)
    assert path.read_text() == "old"


def test_resizing_takes_the_nearest_pixel_and_colours_convert():
    assert (tools.imresize(BYTES, 10, 1) == BYTES.repeat(2, axis=0)[:, :1]).all()
    assert sn.rgb_to_hex(sn.hex_to_rgb(np.arange(256) * 0x010101)).tolist() == [
        n * 0x010101 for n in range(256)
    ]


def test_a_video_manager_makes_its_films(tmp_path):
    manager = tools.VideoManager(tmp_path / "a b", framerate=10, post_processor=lambda x: 1 - x)
    manager.write_frames(np.full((17, 16), n / 5) for n in range(5))
    manager.make_video(mp4=bool(shutil.which("ffmpeg")))
    with Image.open(manager.get_output_filename(".gif")) as film:
        assert (film.n_frames, film.size, film.info["duration"]) == (5, (16, 16), 100)
        assert film.convert("L").getpixel((0, 0)) == 255
    if shutil.which("ffmpeg"):
        command = [
            "ffmpeg",
            "-i",
            manager.get_output_filename(".mp4"),
            *["-f", "rawvideo", "-pix_fmt", "gray", "-"],
        ]
        assert len(subprocess.run(command, capture_output=True, check=True).stdout) == 5 * 16 * 16
    (tmp_path / "a b" / "frames" / "mine.png").touch()
    manager.clean_frames()
    assert [path.name for path in (tmp_path / "a b" / "frames").iterdir()] == ["mine.png"]


@pytest.mark.parametrize("method", ["export_frame", "export_frame_ascii"])
def test_a_ply_file_holds_its_channels_and_faces(method, tmp_path):
    points = np.random.default_rng(0).random((4, 3), np.float32)
    writer = tools.PLYWriter(4, 2, comment="two\nlines")
    writer.add_vertex_pos(*points.T)
    writer.add_vertex_channel("pair", "short", np.arange(8).reshape(4, 2))
    writer.add_faces([0, 1, 2, 1, 3, 2])
    writer.add_face_id()
    with pytest.warns(UserWarning, match="left out"):
        writer.add_face_channel("odd", "complex", [1, 2])
    getattr(writer, method)(3, tmp_path / "a.ply")
    mesh = trimesh.load(tmp_path / "a_000003.ply", process=False)
    assert (mesh.vertices.astype("f4") == points).all() and mesh.faces.tolist() == [[0, 1, 2], [1, 3, 2]]
    assert mesh.metadata["_ply_raw"]["vertex"]["data"]["pair_2"].ravel().tolist() == [1, 3, 5, 7]


def test_vtk_reads_a_grid(tmp_path):
    vtk = pytest.importorskip("vtkmodules.vtkIOXML", reason="VTK is not installed")
    tools.write_vtk(BYTES, tmp_path / "a<b")
    (reader := vtk.vtkXMLRectilinearGridReader(file_name=str(tmp_path / "a<b.vtr"))).Update()
    values = reader.GetOutput().GetCellData().GetArray("a<b")
    assert reader.GetOutput().GetDimensions() == (6, 4, 5) and values.GetValue(1 + 5 * 2) == BYTES[1, 2, 0]
