"""Deep pixels keep their detail, under one scale for each band."""

import io
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageCms

import vitmae
from tests.helpers import photo, tiny, tiny_mae
from vit import UserError
from vit.vision.codecs.images import Unreadable, read_image, read_values

CHANCE = np.random.default_rng(0)


def write(folder, images, **options):
    folder.mkdir(parents=True)
    for number, image in enumerate(images):
        bands = {"planarconfig": "contig"} if image.ndim == 3 else {}
        tifffile.imwrite(
            folder / f"{number}.tif", image, photometric="minisblack", **bands, **options
        )
    return folder


def trained(data, **changes):
    return vitmae.pretrain(
        data=data, **tiny(train__steps=1, model__crop_share=1.0, **changes)
    ).load()


@pytest.mark.parametrize(
    ("dtype", "low", "step", "outlier"),
    [("uint16", 300, 1, 65_535), ("int16", -1000, 7, -32_768), ("float32", 0.5, 0.003, np.nan)],
)
def test_every_value_reaches_the_model_whatever_the_outliers(tmp_path, dtype, low, step, outlier):
    images = (low + step * CHANCE.integers(0, 460, (8, 16, 16, 4))).astype(dtype)
    images[..., 3] *= 4
    images[1, :8], images[2, :3] = outlier, outlier * 0.5
    model = trained(write(tmp_path / "data", images))
    batch = vitmae.prepare(model, tmp_path / "data")
    assert batch.isfinite().all() and batch.abs().max() < 15
    for band in range(4):
        assert len(batch[0, band].unique()) == len(np.unique(images[0, ..., band]))
        assert batch[0, band].std() == pytest.approx(
            4 / 12**0.5, rel=0.15
        )  # uniform over its range


def test_a_model_with_no_scale_takes_one_for_all_files(tmp_path):
    images = np.stack([np.full((16, 16), mean, np.uint16) for mean in (200, 3200, 200)])
    images[2, 0, 0] = 65_535
    model = tiny_mae(crop_share=1.0)
    pixels = model.encoder.patchify.to_pixels(vitmae.prepare(model, write(tmp_path / "a", images)))
    assert pixels[:, 0, 8, 8].tolist() == [round(255 * mean / 4095) for mean in (200, 3200, 200)]


def test_a_released_bit_depth_holds_until_training_finds_that_it_does_not_suit(tmp_path, capsys):
    data = write(tmp_path / "data", CHANCE.integers(0, 1024, (6, 16, 16), np.uint16))
    init = tiny_mae(bit_depth=16)
    assert vitmae.prepare(init, data).max() == 4
    run = vitmae.pretrain(init=init, data=data, train={"steps": 1, "batch_size": 4})
    assert run.load().config.encoder.value_range == 3 * ((0, 1023),)
    assert "does not suit" in capsys.readouterr().err


def test_bands_and_ranges_are_stored_and_exported(tmp_path):
    from transformers import AutoImageProcessor

    images = CHANCE.integers(0, 3000, (4, 16, 16, 13), np.uint16)
    data = write(tmp_path / "data", images)
    with pytest.raises(UserError, match=r"--model\.bands"):
        trained(data, model__channels=3)
    model = trained(data, model__bands=[4, 3, 2], model__value_range=[0, 3000])
    batch, raw = vitmae.prepare(model, data), images[0][..., [3, 2, 1]]
    config = model.config.encoder
    expected = torch.tensor((raw / 3000 - config.mean) / config.std).permute(2, 0, 1).float()
    torch.testing.assert_close(batch[0], expected)
    for to in ("hf", "timm", "mae"):
        exported = vitmae.export(model, to, tmp_path / to)
        torch.testing.assert_close(vitmae.prepare(exported, data), batch)
    theirs = AutoImageProcessor.from_pretrained(tmp_path / "hf")(
        torch.tensor(raw).float().permute(2, 0, 1), return_tensors="pt"
    )
    torch.testing.assert_close(theirs["pixel_values"][0], expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_file_reads_as_its_8_bit_twin(tmp_path, orientation):
    twin = photo().resize((12, 20)).convert("RGBA")
    twin.putpixel((1, 2), (9, 9, 9, 0))
    (exif := Image.Exif())[0x0112] = orientation
    twin.save(tmp_path / "twin.png", exif=exif)
    deep = np.rint(np.asarray(twin) * (4095 / 255)).astype(np.uint16)
    tags = [(274, "H", 1, orientation)]
    tifffile.imwrite(
        tmp_path / "a.tif", deep, photometric="rgb", extrasamples=["unassalpha"], extratags=tags
    )
    png, chunk = imagecodecs.png_encode(deep), b"eXIf" + exif.tobytes()[6:]
    chunk = (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4)
    for image in (tmp_path / "a.tif", bytes(png[:33] + chunk + png[33:])):
        found = 255 * read_image(image, value_range=3 * ((0, 4095),))
        np.testing.assert_allclose(found, read_image(tmp_path / "twin.png"), atol=0.1)


def test_what_is_not_one_image_gets_a_message(tmp_path):
    bands = CHANCE.integers(100, 900, (8, 8, 4), np.uint16)
    tifffile.imwrite(tmp_path / "nir.tif", bands, photometric="rgb", extrasamples=["unassalpha"])
    with pytest.raises(Unreadable, match="looks like a measurement"):
        read_image(tmp_path / "nir.tif")
    tifffile.imwrite(
        tmp_path / "z.tif", bands.reshape(2, 2, 8, 8), imagej=True, metadata={"axes": "ZCYX"}
    )
    with pytest.raises(Unreadable, match="not that of one image"):
        read_image(tmp_path / "z.tif")
    np.save(tmp_path / "stack.npy", np.zeros((9, 16, 16), np.uint8))
    with pytest.raises(UserError, match="stack of images"):
        trained(tmp_path / "stack.npy")


def test_a_new_model_takes_grey_files_as_grey(tmp_path):
    assert (
        trained(
            write(tmp_path / "a", CHANCE.integers(0, 256, (4, 16, 16), np.uint8))
        ).config.encoder.channels
        == 1
    )


def test_a_downsized_pack_keeps_deep_and_four_channel_files(tmp_path):
    (data := tmp_path / "data").mkdir()
    for name, shape, dtype in (("a", 3, np.uint16), ("b", 4, np.uint8)):
        (data / f"{name}.png").write_bytes(
            imagecodecs.png_encode(CHANCE.integers(0, 255, (40, 40, shape), dtype))
        )
    shard = (vitmae.pack(data, tmp_path / "pack", short_side=16) / "shard-000000.tar").read_bytes()
    assert all(path.read_bytes() in shard for path in data.iterdir())


def test_dicom_is_read_in_its_modalitys_units(tmp_path):
    import pydicom

    image, stored = pydicom.Dataset(), CHANCE.integers(0, 4096, (6, 8), np.uint16)
    image.SOPClassUID = pydicom.uid.CTImageStorage
    image.set_pixel_data(stored, "MONOCHROME2", 12)
    image.RescaleSlope, image.RescaleIntercept = 1, -1024
    image.save_as(tmp_path / "a.dcm", enforce_file_format=True)
    assert np.array_equal(read_values(tmp_path / "a.dcm")[..., 0], stored.astype(int) - 1024)


def test_heic_is_read_upright(tmp_path):
    import pillow_heif

    (exif := Image.Exif())[0x0112] = 6
    small = photo().resize((64, 96))
    pillow_heif.from_pillow(small).save(tmp_path / "a.heic", quality=95, exif=exif.tobytes())
    upright = np.asarray(small.transpose(Image.Transpose.ROTATE_270), float)
    assert np.abs(read_image(tmp_path / "a.heic") - upright).mean() < 5


def test_a_colour_profile_is_applied():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    # This profile calls the first channel green and the second red.
    swapped = srgb.replace(b"rXYZ", b"temp").replace(b"gXYZ", b"rXYZ").replace(b"temp", b"gXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "swap".encode("utf-16-be"))
    Image.new("RGB", (8, 8), (200, 0, 0)).save(file := io.BytesIO(), "JPEG", icc_profile=swapped)
    np.testing.assert_allclose(read_image(file.getvalue())[0, 0], [0, 200, 0], atol=4)
