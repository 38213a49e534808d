import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics.pairwise import cosine_similarity

import vitmae
from vit.vision.pictures.drawing import grid_columns
from vit.vision.pictures.visualisation import principal_colours


def test_visualize_draws_each_head_beside_their_mean(pretrained, photos):
    columns = grid_columns(vitmae.visualize(pretrained, photos, count=2, image_size=32, layer=0))
    assert [title for title, _ in columns[3:]] == ["head 0", "head 1"]
    assert len({cells[0].tobytes() for _, cells in columns}) == 5


def test_a_feature_has_one_colour_in_every_image():
    maps = torch.randn(2, 8, 3, 3) + torch.tensor([0.0, 2.0]).view(2, 1, 1, 1)
    maps[1, :, 2, 2] = maps[0, :, 0, 0]
    colours = principal_colours(maps)
    torch.testing.assert_close(colours[1, :, 2, 2], colours[0, :, 0, 0])


def test_neighbours_are_the_nearest_other_images(pretrained, colours):
    arrays = vitmae.embed(pretrained, colours)
    similarity = cosine_similarity(arrays["features"] - arrays["features"].mean(axis=0))
    query = str(arrays["paths"][4])
    (found,) = vitmae.neighbours(pretrained, colours, query, top=3).info["images"]
    assert [n["path"] for n in found["neighbours"]] == list(
        arrays["paths"][np.argsort(-similarity[4])[1:4]]
    )


def test_a_map_keeps_the_classes_apart(pretrained, colours):
    found = vitmae.feature_map(pretrained, colours, pool="mean").info["images"]
    places = torch.tensor([[row["x"], row["y"]] for row in found])
    nearest = torch.cdist(places, places).argsort()[:, 1].tolist()
    assert (
        np.mean([found[n]["label"] == row["label"] for n, row in zip(nearest, found, strict=True)])
        > 0.8
    )
    assert found[0]["label"] == "blue"


def test_a_copy_is_the_nearest_neighbour_in_arrays_and_among_deep_files(tmp_path, pretrained):
    images = np.random.default_rng(0).integers(256, size=(4, 16, 16, 3), dtype=np.uint8)
    images[3] = images[1]
    found = vitmae.neighbours(pretrained, images, top=2).info["images"]
    assert found[1]["neighbours"][0]["path"] == found[3]["path"]

    (tmp_path / "data").mkdir()
    for name, image, gain in zip(
        ("data/a", "data/b", "data/c", "query"), images, (16, 4, 16, 4), strict=True
    ):
        Image.fromarray(image[..., 0] * np.uint16(gain)).save(tmp_path / f"{name}.png")
    (found,) = vitmae.neighbours(pretrained, tmp_path / "data", tmp_path / "query.png").info[
        "images"
    ]
    assert found["neighbours"][0]["similarity"] == pytest.approx(1)
    with pytest.raises(vitmae.UserError, match="same features"):
        vitmae.feature_map(pretrained, images[[1, 1, 1]])
