"""Against transformers, with the same weights and the same mask."""

from argparse import Namespace

import pytest
import torch
from safetensors.torch import load_file, save_file
from torchvision.transforms.functional import pil_to_tensor
from transformers import ViTMAEConfig, ViTMAEForPreTraining, ViTMAEModel

import mae
import vitmae
from tests.helpers import photo
from vit import UserError
from vit.vision.model import position_table

SMALL = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 96,
    "patch_size": 4,
    "image_size": 24,
    "decoder_hidden_size": 16,
    "decoder_num_hidden_layers": 2,
    "decoder_num_attention_heads": 2,
    "decoder_intermediate_size": 64,
}


def small_oracle(**changes):
    torch.manual_seed(0)
    oracle = ViTMAEForPreTraining(ViTMAEConfig(**SMALL | changes))
    for parameter in oracle.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    return oracle.eval()


def assert_parity(ours, oracle, scratch):
    config = ours.config.encoder
    names = ("astronaut.png", "chelsea.png")
    pixels = torch.stack([pil_to_tensor(photo(n).resize(config.image_size)) for n in names])
    mean, std = (torch.tensor(values)[:, None, None] for values in (config.mean, config.std))
    noise = torch.rand(2, config.patches, generator=torch.Generator().manual_seed(0))

    expected = oracle((pixels / 255 - mean) / std, noise=noise)
    expected.loss.backward()
    loss = ours(pixels, noise.argsort()).mean()
    loss.backward()
    close = {"rtol": 0, "atol": 1e-4}
    torch.testing.assert_close(loss, expected.loss, **close)
    torch.testing.assert_close(ours.predict(pixels, noise.argsort()), expected.logits, **close)

    # Saved as if they were weights, the oracle's gradients come back under our names.
    for parameter in oracle.parameters():
        parameter.data = parameter.data if parameter.grad is None else parameter.grad
    oracle.save_pretrained(scratch)
    theirs = mae.load(scratch).state_dict()
    gradients = {name: p.grad for name, p in ours.named_parameters() if p.requires_grad}
    assert theirs.keys() - gradients.keys() == {"encoder.pos_embed", "decoder.pos_embed"}
    for name, gradient in gradients.items():
        assert (gradient - theirs[name]).abs().max() < 1e-4, name
        assert (gradient - theirs[name]).norm() < 1e-4 * theirs[name].norm(), name


@pytest.mark.parametrize("normalised", [True, False])
def test_a_small_model_matches(tmp_path, normalised):
    oracle = small_oracle(norm_pix_loss=normalised)
    oracle.save_pretrained(tmp_path / "weights")
    assert_parity(mae.load(tmp_path / "weights"), oracle, tmp_path / "gradients")


def test_the_released_model_loads_by_name_and_matches(tmp_path):
    ours = mae.load("facebook/vit-mae-base")
    assert_parity(ours, ViTMAEForPreTraining.from_pretrained("facebook/vit-mae-base"), tmp_path)
    for part in (ours.encoder, ours.decoder):
        generated = position_table((14, 14), part.pos_embed.shape[-1])
        torch.testing.assert_close(generated, part.pos_embed)
    assert ours.config.training_flops == pytest.approx(58.5e9, rel=0.01)


def test_an_encoder_alone_is_refused(tmp_path):
    ViTMAEModel(ViTMAEConfig(**SMALL)).save_pretrained(tmp_path)
    with pytest.raises(UserError, match="decoder is missing"):
        mae.load(tmp_path)


def test_wrapper_prefixes_load_and_a_missing_tensor_does_not(tmp_path):
    small_oracle().save_pretrained(tmp_path)
    expected = mae.load(tmp_path).state_dict()
    path = tmp_path / "model.safetensors"
    tensors = {f"module._orig_mod.{k}": v.clone() for k, v in load_file(path).items()}
    save_file(tensors, path)
    torch.testing.assert_close(mae.load(tmp_path).state_dict(), expected)
    save_file({k: v for k, v in tensors.items() if "decoder_norm.bias" not in k}, path)
    with pytest.raises(UserError, match=r"lacks tensors: decoder\.norm\.bias"):
        mae.load(tmp_path)


def test_an_official_file_that_does_not_state_its_target_shows_it(tmp_path):
    content = torch.load(vitmae.export("facebook/vit-mae-base", "mae", tmp_path / "ours.pth"))
    tensors, path = content["model"], tmp_path / "official.pth"
    assert {"mask_token", "decoder_embed.weight", "decoder_blocks.7.attn.qkv.bias"} <= set(tensors)
    torch.save({"model": tensors}, path)
    assert mae.load(path).config.target == "raw"

    # Trained on normalised pixels, a decoder's outputs for a patch would sum to nothing.
    for name in ("decoder_pred.weight", "decoder_pred.bias"):
        tensors[name] -= tensors[name].mean(dim=0)
    torch.save({"model": tensors}, path)
    assert mae.load(path).config.target == "normalised"

    torch.save({"model": tensors, "args": Namespace(norm_pix_loss=False, mask_ratio=0.6)}, path)
    stated = mae.load(path).config
    assert (stated.target, stated.mask_ratio, stated.decoder.depth) == ("raw", 0.6, 8)
