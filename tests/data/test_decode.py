import struct
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image

from contrastive.data.decode import MAX_PIXELS, UnreadableError, decode
from contrastive.data.images import load_images
from contrastive.data.readers.find import find_images

COLOURS = np.array([[[1, 0, 0], [0, 0.5, 0]], [[0, 0, 0.25], [0.75, 0.75, 0.75]]]).repeat(8, 0).repeat(8, 1)


def write_png(file, width, height, bits, rows):
    """An RGB PNG, which Pillow cannot write at 16 bits."""
    header = struct.pack(">IIBBBBB", width, height, bits, 2, 0, 0, 0)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(b"".join(b"\0" + row for row in rows)), b"IEND"]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    file.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


def assert_is_the_colours(file, within=1):
    assert np.abs(decode(file, 16)[0].transpose(1, 2, 0) - 255 * COLOURS).mean() <= within


@pytest.mark.parametrize("bits", [12, 16])
@pytest.mark.parametrize(
    "options",
    [{}, {"byteorder": ">"}, {"compression": "zlib"}, {"rowsperstrip": 4}, {"compression": "zlib", "byteorder": ">"}],
)
def test_deep_colour_tiffs(tmp_path, bits, options):
    tifffile.imwrite(tmp_path / "a.tif", (COLOURS * (2**bits - 1)).astype(np.uint16), **options)
    assert_is_the_colours(tmp_path / "a.tif")


@pytest.mark.parametrize("bits", [12, 16])
def test_deep_colour_pngs(tmp_path, bits):
    write_png(tmp_path / "a.png", 16, 16, 16, [row.tobytes() for row in (COLOURS * (2**bits - 1)).astype(">u2")])
    assert_is_the_colours(tmp_path / "a.png")


@pytest.mark.parametrize("white", [1, 255, 4095])
def test_float_tiffs(tmp_path, white):
    tifffile.imwrite(tmp_path / "a.tif", (COLOURS[..., 0] * white).astype(np.float32))
    assert np.abs(decode(tmp_path / "a.tif", 16)[0] - 255 * COLOURS[..., 0]).max() <= 1


@pytest.mark.parametrize(
    ("name", "mode"), [("a.JPG", "CMYK"), ("a.heic", "RGB"), ("a.gif", "P"), ("a.bmp", "RGB"), ("a.webp", "RGBA")]
)
def test_other_formats(tmp_path, name, mode):
    Image.fromarray((COLOURS * 255).astype(np.uint8)).convert(mode, palette=Image.Palette.ADAPTIVE).save(
        tmp_path / name, quality=100, lossless=True
    )
    assert_is_the_colours(tmp_path / name, within=6)


def test_heic_without_its_extra_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr("contrastive.data.decode.reads_heic", lambda: False)
    (tmp_path / "a.HEIC").write_bytes(b"not read")
    with pytest.raises(UnreadableError, match=r"\[heic\]"):
        decode(tmp_path / "a.HEIC", 16)


def test_the_pixel_limit_is_judged_from_the_header_and_lies_above_cameras(tmp_path):
    write_png(tmp_path / "huge.png", 25_001, MAX_PIXELS // 25_000, 8, [])
    with pytest.raises(UnreadableError, match="more than 500 megapixels"):
        decode(tmp_path / "huge.png", 16)
    Image.new("L", (16_320, 12_240), 200).save(tmp_path / "phone.jpg")
    assert (decode(tmp_path / "phone.jpg", 16)[0] == 200).all()


@pytest.mark.parametrize(("value", "expected"), [(32768, 128), (2048, 128), (65535, 255)])
def test_16_bit_files_are_neither_white_nor_black(tmp_path, value, expected):
    Image.fromarray(np.full((8, 8), value, np.uint16)).save(tmp_path / "a.tiff")
    assert (decode(tmp_path / "a.tiff", 8)[0] == expected).all()


def test_hidden_colour_stays_hidden():
    assert (decode(Image.new("RGBA", (8, 8), (255, 0, 0, 0)), 8)[0] == 255).all()


def test_exif_rotation_is_applied(tmp_path):
    upright = Image.linear_gradient("L").resize((32, 32))
    exif = Image.Exif()
    exif[0x0112] = 6
    upright.rotate(90).save(tmp_path / "a.jpg", exif=exif, quality=95)
    assert np.abs(decode(tmp_path / "a.jpg", 32)[0] - np.asarray(upright, float)).mean() < 2


def test_a_wide_image_keeps_both_ends():
    wide = Image.new("RGB", (320, 32))
    wide.paste("red", (0, 0, 30, 32))
    assert decode(wide, 32)[0][0, :, 0].min() > 240


def test_identity_ignores_size_and_container(tmp_path, write_images):
    write_images(tmp_path, 2)
    first, second = sorted(tmp_path.iterdir())
    Image.open(first).save(tmp_path / "copy.bmp")
    assert decode(first, 16)[1] == decode(tmp_path / "copy.bmp", 32)[1] != decode(second, 16)[1]


def test_real_files_in_uncommon_forms(real_data):
    images = load_images(find_images(real_data("formats"), "none"), 32)
    assert "Skipped 4 unreadable files:" in images.notes
    portraits = images.read(np.flatnonzero(["Portrait" in name for name in images.names])).float()
    assert len(portraits) == 6 and (portraits - portraits[0]).abs().mean(dim=(1, 2, 3)).max() < 3


def test_every_form_of_one_picture_in_pngsuite_decodes_alike(real_data):
    """Interlacing, chunking, compression and background chunks differ; the picture does not."""
    suite = real_data("formats") / "pngsuite"
    pairs = [(file, suite / file.name.replace("basi", "basn")) for file in suite.glob("basi*")]
    pairs += [(file, suite / f"basn{file.name[4:]}") for file in [*suite.glob("oi*"), *suite.glob("bg*")]]
    pairs = [pair for pair in pairs if pair[1].exists()]
    assert len(pairs) > 25 and all((decode(one, 32)[0] == decode(other, 32)[0]).all() for one, other in pairs)
    assert all((decode(file, 32)[0][:, 0, 0] == 255).all() for file in suite.glob("tb*"))
