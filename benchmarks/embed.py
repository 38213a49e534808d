"""From files to features, against timm: python -m benchmarks.embed --help"""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from jsonargparse import auto_cli

import vitmae
from vit import ViT, ViTConfig
from vit.data.evaluator import BATCH_SIZES
from vit.runtime.config import Precision
from vit.runtime.device import autocast, pick_device, pick_workers
from vit.store.models import save_model
from vit.vision.config import Size
from vit.vision.sources.find import find_images

from .race import OURS, Work, publish, race


def our_pass(model: Path, data: str, precision: Precision) -> Work:
    return partial(vitmae.embed, model, data, precision=precision)


def timm_pass(model: Path, data: str, precision: Precision) -> Work:
    import timm
    from torchvision.datasets import ImageFolder

    device = pick_device()
    batch_size, workers = BATCH_SIZES[device.type], pick_workers(None, device)

    @torch.inference_mode()
    def work() -> torch.Tensor:
        peer = timm.create_model(f"local-dir:{model}", pretrained=True).to(device).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(peer))
        loader = torch.utils.data.DataLoader(
            ImageFolder(data, transform),
            batch_size,
            num_workers=workers,
            multiprocessing_context="fork" if workers else None,  # as in a user's own script
            pin_memory=device.type == "cuda",
        )
        with autocast(device, precision):
            return torch.cat([peer(x.to(device, non_blocking=True)) for x, _ in loader]).cpu()

    return work


def run(
    data: str, size: Size = "base", precision: Precision = "fp32", rounds: int = 5
) -> dict[str, Any]:
    """Images a second, with the model's loading, and with the same batch size and workers.

    Args:
        data: JPEGs in class folders.
        size: Of the ViT, whose weights are random.
        precision: For both contenders.
        rounds: Turns that each contender takes.
    """
    images, encoder = len(find_images(data)), ViT(ViTConfig.sized(size))
    with TemporaryDirectory() as scratch:
        ours, theirs = Path(scratch, "ours"), Path(scratch, "theirs")
        tensors = {f"encoder.{name}": tensor for name, tensor in encoder.state_dict().items()}
        save_model(ours, {"kind": "encoder", "encoder": vars(encoder.config)}, tensors, {})
        vitmae.export(ours, "timm", theirs)
        builders = {
            OURS: partial(our_pass, ours, data, precision),
            "timm": partial(timm_pass, theirs, data, precision),
        }
        results = race(builders, images, pick_device(), rounds, warm_ups=1)
    return {"images": images, "size": size, "precision": precision} | results


if __name__ == "__main__":
    publish(auto_cli(run))
