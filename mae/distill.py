"""In distillation, the masked encoder learns to predict a frozen teacher's features.

Two linear heads predict, under squared error, the teacher's standardised tokens at the visible
patches, and its class token from their mean. Shapes: B batch, N patches, V visible ones, n of the
teacher's patches, D the teacher's width.
"""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL.Image import Image
from torch import Tensor, nn

from vit.core.inference import optimize_for_inference
from vit.data.dataset import Indices, Tensors, to_device
from vit.data.evaluator import Evaluator
from vit.data.randomness import permutation
from vit.store.stored import fingerprint_of
from vit.train.task import Loss
from vit.vision.data.dataset import Images
from vit.vision.data.transforms import Crop
from vit.vision.downstream.features import Features
from vit.vision.heads import encoder_of
from vit.vision.model import ViT
from vit.vision.pictures.drawing import labelled_grid, to_picture
from vit.vision.pictures.visualisation import principal_colours

from .data import MaskedImages
from .masked_task import MaskedTask
from .model import MAE
from .settings import DistillConfig
from .teacher import Teacher

PRIMING_IMAGES = 64


class TaughtImages(MaskedImages):
    """This adds the `teacher`'s cached tokens [B, 1 + n, D], flipped and turned with the image."""

    features: Features
    teacher_grid: tuple[int, int]

    def labels_of(self, rows: NDArray[np.int64], crops: list[Crop]) -> dict[str, Any]:
        numbers = torch.arange(1, 1 + self.teacher_grid[0] * self.teacher_grid[1]).view(
            self.teacher_grid
        )
        orders = F.pad(torch.stack([crop.moved(numbers).flatten() for crop in crops]), (1, 0))
        return {
            "teacher": torch.from_numpy(
                self.features.rows["features"][rows[:, None], orders.numpy()]
            )
        }


class Distillation(MaskedTask):
    purpose = "A masked encoder learned to predict a teacher's features"
    loss_title = "Squared error of the standardised features"
    charts = MaskedTask.charts | {
        "Error at the patch tokens": ["token_loss", "val_token_loss"],
        "Error at the class token": ["image_loss", "val_image_loss"],
        "Loss over the hidden pixels": ["pixel_loss", "val_pixel_loss"],
    }
    frozen = ["teacher"]
    resampling: Tensor
    mean: Tensor  # [2, D]: of the class token, and of the patch tokens
    std: Tensor

    def __init__(
        self, model: MAE | ViT, *data: Any, teacher: Teacher, config: DistillConfig, **options: Any
    ) -> None:
        super().__init__(model, *data, **options)
        self.teacher, self.pixel_weight = teacher, config.pixel_weight
        widths = encoder_of(model).config.width, teacher.encoder.config.width
        self.token_head, self.image_head = nn.Linear(*widths), nn.Linear(*widths)
        self.register_buffer("resampling", teacher.resampling(), persistent=False)
        self.register_buffer("mean", torch.zeros(2, widths[1]))
        self.register_buffer("std", torch.ones(2, widths[1]))

    def prepare(self, evaluator: Evaluator, folder: Path) -> None:
        """Cache the teacher's features if asked, and measure their statistics."""
        super().prepare(evaluator, folder)
        device, patchify = evaluator.world.device, encoder_of(self.model).patchify
        teacher = optimize_for_inference(self.teacher, device)

        def extract(images: Tensor) -> Tensor:
            return teacher(patchify.normalise(images))

        shape, whole = (
            teacher.encoder.config,
            replace(self.data.model, fit="stretch", crop_share=1.0),
        )
        if isinstance(data := self.data, TaughtImages):
            data.features = Features(Images(data.files, whole), (1 + shape.patches, shape.width))
            data.teacher_grid = shape.grid
            key = [fingerprint_of(teacher.state_dict()), asdict(shape), asdict(whole)]
            data.features.encode(extract, key, folder / "features", evaluator)
        samples = permutation(0, "statistics", 0, len(data))[:PRIMING_IMAGES]
        batch = to_device(data.load(Indices.of(samples)).tensors, device)
        with evaluator.running():
            tokens = (batch["teacher"] if "teacher" in batch else extract(batch["images"])).float()
        for row, part in enumerate((tokens[:, 0], tokens[:, 1:].flatten(0, 1))):
            variance, self.mean[row] = torch.var_mean(part, dim=0, correction=0)
            # A few images may hardly differ, and a channel must not then blow up.
            self.std[row] = (variance + 1e-3 * tokens.var()).sqrt()

    def forward(self, batch: Tensors) -> Loss:
        images, order, encoder = batch["images"], batch["order"], encoder_of(self.model)
        visible = order[:, : self.data.mae.visible]
        taught = (
            batch["teacher"]
            if "teacher" in batch
            else self.teacher(encoder.patchify.normalise(images))
        )
        encoded = encoder(images, visible)
        tokens = encoded[:, encoder.num_prefix_tokens :]
        wanted = self.resampling[visible] @ ((taught[:, 1:] - self.mean[1]) / self.std[1])
        by_token = (self.token_head(tokens).float() - wanted).square().mean(dim=(1, 2))
        by_image = (
            (self.image_head(tokens.mean(dim=1)) - (taught[:, 0] - self.mean[0]) / self.std[0])
            .square()
            .mean(dim=1)
        )
        sums = {"token_loss": by_token.sum(), "image_loss": by_image.sum()}
        loss = sums["token_loss"] + sums["image_loss"]
        if isinstance(self.model, MAE):
            sums["pixel_loss"] = self.model.pixel_losses(encoded, images, order).sum()
            loss = loss + self.pixel_weight * sums["pixel_loss"]
        return loss, len(images), sums

    def pictures(self) -> dict[str, Image]:
        if isinstance(self.model, MAE):
            return super().pictures()
        if (images := self.preview_images()) is None:
            return {}
        student = encoder_of(self.model)
        normalised = student.patchify.normalise(images.to(self.mean.device))
        taught = self.resampling @ self.teacher(normalised)[:, 1:]
        maps = [
            student.feature_maps(normalised, norm=True)[0],
            taught.mT.unflatten(2, student.config.grid),
        ]
        colours = [
            F.interpolate(principal_colours(found.cpu()), images.shape[2:]) for found in maps
        ]
        rows = zip(student.patchify.to_pixels(images), *colours, strict=True)
        titles = [
            "no pixel decoder,\nso no reconstruction",
            "student's\nfeature PCA",
            "teacher's\nfeature PCA",
        ]
        return {"features": labelled_grid(titles, [list(map(to_picture, row)) for row in rows])}
