import json
from functools import partial

import numpy as np
import onnxruntime
import pytest
import torch
import transformers

import vitmae
from tests.helpers import photo, randomised
from vit import UserError

SETTINGS = {
    "model": {"width": 16, "depth": 3, "heads": 2, "image_size": 6},
    "train": {"steps": 6, "batch_size": 8, "log_every": 1, "precision": "fp32", "device": "cpu"},
    "igpt.colours": 8,
}


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("imagegpt")
    config = transformers.ImageGPTConfig(
        vocab_size=17, n_positions=16, n_embd=16, n_layer=3, n_head=2
    )
    model = randomised(transformers.ImageGPTForCausalImageModeling(config))
    palette = (2 * torch.rand(16, 3) - 1).tolist()
    processor = transformers.ImageGPTImageProcessor(
        clusters=palette, size={"height": 4, "width": 4}
    )
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder, model, processor


def test_an_imagegpt_folder_gives_the_tokens_logits_and_states_of_transformers(theirs):
    folder, peer, processor = theirs
    images = [photo(name).resize((4, 4)) for name in ("astronaut.png", "coffee.png")]
    model, tokens = vitmae.load(folder), processor(images, return_tensors="pt")["input_ids"]
    pixels = vitmae.prepare(model, images)
    assert torch.equal(model.tokens(pixels), tokens)
    started = torch.cat([torch.full((2, 1), 16), tokens[:, :-1]], dim=1)
    expected = peer(started, output_hidden_states=True)
    torch.testing.assert_close(model(tokens), expected.logits, rtol=0, atol=1e-4)

    middle = model.encoder.feature_maps(pixels, [1])[0].flatten(2).mT
    torch.testing.assert_close(middle[:, :-1], expected.hidden_states[2][:, 1:], rtol=0, atol=1e-4)
    features = model.encoder.norm(middle).mean(dim=1).detach()
    np.testing.assert_allclose(vitmae.embed(folder, images)["features"], features, atol=1e-5)


def test_a_missing_palette_is_named(tmp_path, theirs):
    theirs[1].save_pretrained(tmp_path)
    with pytest.raises(UserError, match="has no palette"):
        vitmae.load(tmp_path)


def test_cached_sampling_follows_the_logits_and_never_sees_a_hidden_pixel(theirs):
    model = vitmae.load(theirs[0])
    model.head.weight.data *= 1e5  # so that each draw is the likeliest colour
    images, hidden = torch.randint(256, (3, 3, 4, 4), dtype=torch.uint8), torch.rand(3, 16) < 0.5
    hidden[0, 0] = True
    filled = model.fill_in(images, hidden)
    tokens = model.tokens(filled)
    assert torch.equal(tokens, model(tokens).argmax(dim=2).where(hidden, model.tokens(images)))
    assert torch.equal(model.fill_in(images * ~hidden.view(3, 1, 4, 4), hidden), filled)


@pytest.mark.parametrize("objective", ["next_pixel", "masked"])
def test_it_pretrains_resumes_evaluates_and_probes(
    tmp_path, assert_resumes_and_shares, colours, colours_val, objective
):
    data = {"data": colours, "val": colours_val}
    train = partial(
        vitmae.pretrain, "igpt-cifar", **data, **SETTINGS, **{"igpt.objective": objective}
    )
    run = assert_resumes_and_shares(train)
    assert run.metrics["val_loss"] < np.log(8) and list(run.pictures) == ["completion"]
    assert vitmae.evaluate(run, colours_val)["loss"] == pytest.approx(run.metrics["val_loss"])
    palette = run.load().colours.palette
    assert set(palette.argmax(dim=1).tolist()) == {0, 1, 2}  # the three tints

    probe = vitmae.probe(init=run, **data, out=tmp_path / "probe")
    assert probe.metrics["val_top1"] == 100
    assert json.loads((probe.model / "config.json").read_text())["encoder"]["depth"] == 2
    assert vitmae.reconstruct(run, colours_val, count=1).width > 400
    assert torch.equal(train(init=run, out=tmp_path / "more").load().colours.palette, palette)


def test_too_long_a_sequence_is_refused(tmp_path, photos):
    with pytest.raises(UserError, match="4,096 tokens"):
        vitmae.pretrain("igpt-cifar", data=photos, out=tmp_path, model={"image_size": 224})


def test_the_palette_keeps_its_scale_and_onnx_has_the_features_of_embed(tmp_path, theirs, photos):
    with pytest.raises(UserError, match="palette fixes"):
        vitmae.load(theirs[0], mean=[0.4] * 3)
    model = vitmae.load(theirs[0])
    session = onnxruntime.InferenceSession(vitmae.export(model, "onnx", tmp_path / "a.onnx"))
    images = model.encoder.patchify.normalise(vitmae.prepare(model, photos))
    (found,) = session.run(["features"], {"images": images.numpy()})
    np.testing.assert_allclose(found, vitmae.embed(model, photos)["features"], atol=1e-4)
