"""This times `embed` against timm and ONNX Runtime: python -m benchmarks.embed --help"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from jsonargparse import auto_cli

import vitmae
from vit import ViT, ViTConfig
from vit.data.evaluator import BATCH_SIZES
from vit.parallel import cores
from vit.runtime.config import InferencePrecision, Precision
from vit.runtime.device import autocast, pick_device, pick_workers
from vit.vision.config import Size
from vit.vision.sources.find import find_images

from .race import OURS, Work, publish, race

Encode = Callable[[torch.Tensor], Any]


def our_pass(model: Path, data: str, precision: InferencePrecision) -> Work:
    return partial(vitmae.embed, model, data, precision=precision)


def peer_pass(load: Callable[[], Encode], data: str) -> Work:
    import timm
    from torchvision.datasets import ImageFolder

    device = pick_device()
    batch_size, workers = BATCH_SIZES[device.type], pick_workers(None, device)
    transform = timm.data.create_transform(224, interpolation="bicubic")

    @torch.inference_mode()
    def work() -> list[Any]:
        encode = load()
        loader = torch.utils.data.DataLoader(
            ImageFolder(data, transform),
            batch_size,
            num_workers=workers,
            multiprocessing_context="fork" if workers else None,  # as in a user's own script
            pin_memory=device.type == "cuda",
        )
        return [encode(images.to(device, non_blocking=True)) for images, _ in loader]

    return work


def in_timm(model: Path, precision: Precision) -> Encode:
    import timm

    peer = timm.create_model(f"local-dir:{model}", pretrained=True).to(pick_device()).eval()
    return autocast(pick_device(), precision)(peer)


def in_onnx_runtime(model: Path) -> Encode:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores()
    session = onnxruntime.InferenceSession(model, options)
    return lambda images: session.run(["features"], {"images": images.numpy()})


def quantised(model: Path) -> Path:
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    graph = onnx.load(model)
    del graph.graph.value_info[:]  # their quantiser infers the shapes again, and trips over these
    quantize_dynamic(graph, out := model.with_suffix(".int8.onnx"), ["MatMul", "Gemm"])
    return out


def run(
    data: str, size: Size = "base", precision: InferencePrecision = "fp32", rounds: int = 5
) -> dict[str, Any]:
    """Give images a second, with the model's loading, and with the same batch size and workers.

    Args:
        data: JPEGs in class folders.
        size: The size of the ViT, whose weights are random.
        precision: For all contenders. Under int8, timm has its fastest, and ONNX Runtime joins.
        rounds: Turns that each contender takes.
    """
    images, encoder = len(find_images(data)), ViT(ViTConfig.sized(size))
    with TemporaryDirectory() as scratch:
        ours = vitmae.save(encoder, Path(scratch, "ours"))
        theirs = vitmae.export(ours, "timm", Path(scratch, "theirs"))
        peers = {"timm": partial(in_timm, theirs, "auto" if precision == "int8" else precision)}
        if precision == "int8":
            graph = quantised(vitmae.export(ours, "onnx", Path(scratch, "model.onnx")))
            peers["ONNX Runtime"] = partial(in_onnx_runtime, graph)
        builders = {OURS: partial(our_pass, ours, data, precision)}
        builders |= {name: partial(peer_pass, load, data) for name, load in peers.items()}
        results = race(builders, images, pick_device(), rounds, warm_ups=1)
    return {"images": images, "size": size, "precision": precision} | results


if __name__ == "__main__":
    publish(auto_cli(run))
