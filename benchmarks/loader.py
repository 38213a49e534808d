"""Loading on one core, against torchvision and timm: python -m benchmarks.loader --help"""

from functools import partial
from itertools import count
from tempfile import TemporaryDirectory
from typing import Any, Literal

import torch
from jsonargparse import auto_cli

import vitmae
from mae.config import MAEConfig
from mae.data import MaskedImages
from mae.settings import PretrainAugment
from vit.data.dataset import Indices
from vit.data.samplers import BatchSampler
from vit.runtime.world import World
from vit.vision.config import IMAGENET_MEAN, IMAGENET_STD, CropConfig, ViTConfig
from vit.vision.data.dataset import Images
from vit.vision.data.decoded import DecodedCache
from vit.vision.downstream.finetune import AugmentedImages
from vit.vision.downstream.settings import AugmentConfig
from vit.vision.sources.classes import read_labels
from vit.vision.sources.find import find_images

from .race import OURS, Work, keep_freed_memory, publish, race

Job = Literal["pretrain", "finetune"]

BATCH_SIZE = 64
POLICY = "rand-m9-mstd0.5-inc1"


def our_epoch(data: str, job: Job, masks: int = 1, cached: bool = False) -> Work:
    torch.set_num_threads(1)
    keep_freed_memory()
    files, model, steps = find_images(data), ViTConfig.sized("base"), count()
    dataset: Images = MaskedImages(files, MAEConfig(encoder=model), PretrainAugment(masks=masks))
    if job == "finetune":
        augment = AugmentConfig(rand_augment=POLICY, erase=0.25, mixup=0.8, cutmix=1)
        dataset = AugmentedImages(files, read_labels(files), model, augment)
    if cached:
        cache = DecodedCache.for_run(files, model, None, World(torch.device("cpu")))
        assert cache, "The decoded images do not fit in memory."
        dataset.share(cache)

    sampler = BatchSampler(len(files), len(files), seed=0, repeats=masks)

    def epoch() -> None:
        indices = sampler.indices(next(steps))
        for start in range(0, len(indices), BATCH_SIZE):
            dataset.load(indices[start : start + BATCH_SIZE])

    return epoch


def official_transform() -> Any:
    from torchvision import transforms

    bicubic = transforms.InterpolationMode.BICUBIC
    steps = [
        transforms.RandomResizedCrop(224, scale=(0.2, 1.0), interpolation=bicubic),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize(IMAGENET_MEAN, IMAGENET_STD),
    ]
    return transforms.Compose(steps)


def peer_epoch(data: str, job: Job, uint8: bool = False) -> Work:
    """With `uint8`, timm leaves normalising and erasing to the device, as we do."""
    from timm.data import create_transform
    from timm.data.loader import fast_collate
    from torchvision.datasets import ImageFolder

    torch.set_num_threads(1)
    keep_freed_memory()
    transform = official_transform()
    if job == "finetune":
        options = {"interpolation": "bicubic", "re_prob": 0.25, "re_mode": "pixel"}
        transform = create_transform(
            224, True, auto_augment=POLICY, use_prefetcher=uint8, **options
        )
    collate = fast_collate if uint8 else None
    loader = torch.utils.data.DataLoader(
        ImageFolder(data, transform), BATCH_SIZE, collate_fn=collate
    )
    return lambda: sum(1 for _ in loader)


def fidelity(data: str, pack: str) -> float:
    """The median PSNR of the pack's training crops, against the same crops of the originals.

    Crops fall on whole pixels of either copy, so a shift of under a pixel counts as error too.
    """
    sets = [
        Images(find_images(name), ViTConfig.sized("base"), CropConfig()) for name in (data, pack)
    ]
    indices = Indices.of(sets[0].files.spread(256))
    original, packed = (images.load(indices).tensors["images"] / 255 for images in sets)
    return round(-10 * (original - packed).square().mean(dim=(1, 2, 3)).median().log10().item(), 1)


def run(
    data: str,
    job: Job = "pretrain",
    short_side: int | None = None,
    masks: int = 1,
    rounds: int = 11,
    passes: int = 2,
    cached: bool = False,
) -> dict[str, Any]:
    """Samples a second on one core, from JPEG files to batches of augmented 224 px crops.

    Args:
        data: JPEGs in class folders.
        job: Whose augmentation to apply.
        short_side: We read a pack with this short side. The peers read the files as they are.
        masks: Our samples from each decoded image, in pretraining.
        rounds: Turns that each contender takes.
        passes: Passes over the files in a turn.
        cached: We keep the decoded images, as a run does from its second epoch.
    """
    peer = partial(peer_epoch, data, job)
    peers = {"torchvision": peer}
    if job == "finetune":
        peers = {"timm": peer, "timm, uint8": partial(peer, uint8=True)}
    images = len(find_images(data))
    with TemporaryDirectory() as pack:
        if short_side:
            vitmae.pack(data, pack, short_side)
        builders = {
            OURS: partial(our_epoch, pack if short_side else data, job, masks, cached),
            **peers,
        }
        results = race(builders, images, torch.device("cpu"), rounds, passes)
        if short_side:
            results["median_psnr_db"] = fidelity(data, pack)
    return {"job": job, "images": images} | results | {"device": "one CPU core"}


if __name__ == "__main__":
    publish(auto_cli(run))
