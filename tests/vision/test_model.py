import pytest
import timm
import torch

from vit import UserError
from vit.vision.config import ViTConfig, ViTOptions
from vit.vision.model import ViT


@pytest.mark.parametrize(("size", "channels"), [((16, 16), 3), ((8, 32), 1), ((16, 8), 13)])
def test_timm_loads_our_weights_and_gives_the_same_tokens(size, channels):
    config = ViTConfig(width=32, depth=2, heads=4, patch_size=4, image_size=size, channels=channels)
    ours = ViT(config)
    theirs = timm.models.VisionTransformer(size, 4, channels, 0, embed_dim=32, depth=2, num_heads=4)
    theirs.load_state_dict(ours.state_dict())
    pixels = torch.randint(256, (2, channels, *size), dtype=torch.uint8)
    mean, std = (torch.tensor(values)[:, None, None] for values in (config.mean, config.std))
    normalised = (pixels / 255 - mean) / std
    expected = theirs.forward_features(normalised)
    torch.testing.assert_close(ours(pixels), expected, rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(ours(normalised), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("size", ["tiny", "small", "base", "large", "huge"])
def test_named_sizes_have_timms_shapes(size):
    config = ViTConfig.sized(size)
    with torch.device("meta"):
        theirs = timm.create_model(f"vit_{size}_patch{config.patch_size}_224", num_classes=0)
        ours = ViT(config)
    shapes = [{k: v.shape for k, v in model.state_dict().items()} for model in (ours, theirs)]
    assert shapes[0] == shapes[1]
    assert config.heads == theirs.blocks[0].attn.num_heads


def test_weights_start_xavier_uniform_over_the_fused_and_flattened_matrices():
    model = ViT(ViTConfig.sized("tiny", depth=1))
    for weight, fans in [
        (model.blocks[0].attn.qkv.weight, 4 * 192),
        (model.patch_embed.proj.weight, 192 + 768),
    ]:
        assert weight.abs().max().item() == pytest.approx((6 / fans) ** 0.5, rel=0.01)


def test_options_follow_the_init_model_and_refuse_another_size():
    init = ViTConfig.sized("small", mean=(0.5,) * 3)
    assert ViTOptions().encoder(init) == init
    assert ViTOptions(image_size=96).encoder(init).grid == (6, 6)
    with pytest.raises(UserError, match="width 768, but the --init model has 384"):
        ViTOptions(size="base").encoder(init)
