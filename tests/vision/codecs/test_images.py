import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

import vitmae
from tests.helpers import losses, photo, tiny, tiny_mae
from vit.vision.codecs.images import Unreadable, read_image
from vit.vision.data.statistics import fitted_for_inference
from vit.vision.sources.find import find_images

RAMP = np.tile(np.arange(256), (4, 1))


def seen(image):
    """Return what a model with no scale of its own gets, from 0 to 255."""
    ranges = fitted_for_inference(tiny_mae().config.encoder, find_images([image])).value_range
    return 255 * read_image(image, value_range=ranges)


def difference(a, b):
    return np.abs(np.asarray(a, float) - np.asarray(b, float))


@pytest.mark.parametrize("suffix", ["png", "tiff", "npy"])
@pytest.mark.parametrize("bits", [10, 12, 16])
def test_deep_grey_looks_like_its_8_bit_copy(tmp_path, suffix, bits):
    path, values = tmp_path / f"ramp.{suffix}", (RAMP * (2**bits - 1) / 255).astype(np.uint16)
    np.save(path, values) if suffix == "npy" else Image.fromarray(values).save(path)
    assert difference(seen(path), RAMP[..., None]).max() <= 1


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_a_black_glyph_on_a_clear_ground_is_put_on_white(tmp_path, mode):
    glyph = Image.new("RGBA", (4, 4), (0, 0, 0, 0))
    glyph.putpixel((1, 1), (0, 0, 0, 255))
    glyph.convert(mode).save(tmp_path / "glyph.png")
    pixels = read_image(tmp_path / "glyph.png")
    assert pixels[0, 0].tolist() == [255] * 3
    assert pixels[1, 1].tolist() == [0] * 3


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
@pytest.mark.parametrize("orientation", range(10))
def test_orientation_is_applied_before_the_crop(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    photo().resize((90, 140)).save(path := tmp_path / f"turned.{suffix}", exif=exif)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(path.read_bytes()))))
    height, width = upright.shape[:2]
    assert np.array_equal(read_image(path), upright)
    cropped = read_image(path, region=lambda w, h: (3, 5, w // 2, h // 3))
    assert np.array_equal(cropped, upright[5 : height // 3, 3 : width // 2])


@pytest.mark.parametrize(
    "options",
    [{}, {"progressive": True}, {"subsampling": 0}, {"subsampling": 1}, {"restart_marker_rows": 1}],
)
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_a_jpeg_crop_equals_a_crop_of_the_whole(tmp_path, mode, options):
    photo().resize((150, 203)).convert(mode).save(path := tmp_path / "a.jpg", **options)
    whole = np.asarray(Image.open(path).convert("RGB"))
    for bottom in (3, 15, 16, 17, 64, 127, 191, 203):
        cropped = read_image(path, region=lambda w, h, bottom=bottom: (7, 2, 99, bottom))
        assert np.array_equal(cropped, whole[2:bottom, 7:99])


@pytest.mark.parametrize("how", ["xmp", "late exif"])
def test_a_jpeg_is_turned_wherever_it_says_so(how):
    (exif := Image.Exif())[0x0112] = 6
    tag = exif.tobytes()
    if how == "xmp":
        tag = b'http://ns.adobe.com/xap/1.0/\0<rdf:Description tiff:Orientation="6"/>'
    photo().resize((20, 30)).save(file := io.BytesIO(), "JPEG")
    head, scan, rest = file.getvalue().partition(b"\xff\xda")
    content = head + b"\xff\xe1" + (len(tag) + 2).to_bytes(2) + tag + scan + rest
    assert read_image(content).shape == (20, 30, 3)


def test_files_are_read_by_content(tmp_path):
    photo().save(tmp_path / "really-a-png.JPEG", format="PNG")
    assert np.array_equal(read_image(tmp_path / "really-a-png.JPEG"), photo())
    assert np.array_equal(
        read_image(tmp_path / "really-a-png.JPEG", channels=1)[..., 0], photo().convert("L")
    )


def test_arrays_may_have_their_channels_first_or_last(tmp_path):
    bands = np.random.default_rng(0).integers(0, 256, (6, 8, 13), dtype=np.uint8)
    np.save(tmp_path / "last.npy", bands)
    np.save(tmp_path / "first.npy", bands.transpose(2, 0, 1))
    assert np.array_equal(read_image(tmp_path / "last.npy", channels=13), bands)
    assert np.array_equal(read_image(tmp_path / "first.npy", channels=13), bands)
    with pytest.raises(Unreadable, match=r"--model\.bands"):
        read_image(tmp_path / "last.npy", channels=3)


@pytest.mark.parametrize("region", [lambda w, h: (0, 0, w, h), lambda w, h: (0, 0, 8, 8)])
@pytest.mark.parametrize("kept", [0, 0.01, 0.5])
def test_a_cut_file_is_unreadable_wherever_the_crop_lies(tmp_path, kept, region):
    photo().save(path := tmp_path / "cut.jpg")
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(Unreadable):
        read_image(path, region=region)


@pytest.mark.parametrize("side", [12_500, 14_000])
def test_a_huge_image_is_refused_from_its_header(tmp_path, side):
    Image.new("L", (1, 1)).save(path := tmp_path / "huge.png")
    data = bytearray(path.read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)
    with pytest.raises(Unreadable, match="limit of 150,000,000 pixels"):
        read_image(path)


@pytest.mark.parametrize(
    ("bands", "first", "options"),
    [
        (13, False, {"planarconfig": "contig", "photometric": "minisblack", "compression": "lzw"}),
        (13, True, {"planarconfig": "separate", "photometric": "minisblack"}),
        (13, True, {"photometric": "minisblack", "metadata": None}),
        (2, True, {"imagej": True, "metadata": {"axes": "CYX"}}),
        (3, True, {"ome": True, "photometric": "minisblack", "metadata": {"axes": "CYX"}}),
        (4, False, {"planarconfig": "contig", "photometric": "minisblack"}),
        (3, False, {"photometric": "rgb"}),
        (4, False, {"photometric": "rgb", "extrasamples": ["unspecified"]}),
    ],
)
def test_a_tiff_gives_all_its_channels_at_its_true_depth(tmp_path, bands, first, options):
    pixels = np.random.default_rng(0).integers(0, 256, (6, 8, bands))
    deep = np.rint(pixels * 4095 / 255).astype(np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", deep.transpose(2, 0, 1) if first else deep, **options)
    assert np.array_equal(read_image(tmp_path / "a.tif", channels=bands, bit_depth=12), pixels)


def test_12_bit_colour_in_a_png_is_not_left_dark():
    pixels = np.asarray(photo().resize((20, 30)))
    encoded = imagecodecs.png_encode(np.rint(pixels * (4095 / 255)).astype(np.uint16))
    assert difference(seen(bytes(encoded)), pixels).max() < 0.1


def test_mean_and_std_are_measured_on_request(tmp_path):
    (tmp_path / "data").mkdir()
    pixels = np.random.default_rng(0).integers(0, [9, 99, 256, 1], (6, 16, 16, 4), dtype=np.uint8)
    for number, image in enumerate(pixels):
        tifffile.imwrite(
            tmp_path / f"data/{number}.tif", image, photometric="minisblack", planarconfig="contig"
        )
    model = {"model.channels": 4, "model.crop_share": 1.0}
    settings = tiny(data=tmp_path / "data", train__steps=2) | model
    run = vitmae.pretrain(out=tmp_path / "a", **settings | {"model.measure_mean_std": True}).folder
    config = vitmae.load_encoder(run).config
    assert config.mean == pytest.approx((pixels / 255).mean((0, 1, 2)), abs=1e-4)
    assert config.std == pytest.approx([*(pixels / 255).std((0, 1, 2))[:3], 1 / 255], abs=1e-4)
    given = {"model.mean": config.mean, "model.std": config.std}
    assert losses(vitmae.pretrain(out=tmp_path / "b", **settings | given).folder) == losses(run)
