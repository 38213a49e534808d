"""In DeiT (Touvron et al., 2021), a distillation token learns a teacher's predictions.

Shapes: B batch, K classes.
"""

import copy
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vit.console import log
from vit.data.dataset import Tensors
from vit.errors import UserError, require, some
from vit.inputs import ModelSource, is_path, value_of
from vit.store.models import read_unconverted
from vit.store.stored import Stored
from vit.train.task import Loss
from vit.vision.adapter import InputAdapter
from vit.vision.config import ClassifierConfig
from vit.vision.convert.loading import classifier_from, read_vit
from vit.vision.convert.timm_format import created
from vit.vision.heads import Classifier
from vit.vision.sources.classes import numbers_in, unnamed_classes

from .finetune import Finetuning
from .settings import DistillConfig

USUAL_WEIGHTS = {"hard": 0.5, "soft": 0.1}


class ClassTeacher(nn.Module):
    """This gives any classifier's logits for a student's images and classes."""

    columns: Tensor  # the teacher's number for each of the student's classes

    def __init__(self, source: ModelSource, student: ClassifierConfig) -> None:
        super().__init__()
        self.model, classes, order, (channels, *size), mean, std = _read_teacher(source, student)
        require(
            student.encoder.channels in (1, channels),
            f"The teacher takes {channels} channels, and the student {student.encoder.channels}.",
        )
        numbers = numbers_in(classes, student.classes, order)
        unknown = [name for name in student.classes if name not in numbers]
        require(
            not unknown,
            f"The teacher lacks the classes {some(unknown)}. It has {some(classes)}. Train one on "
            "your classes first, with `vitmae probe` or `finetune`.",
        )
        log(f"The teacher sees {size[0]}×{size[1]} px, and has all {len(student.classes)} classes.")
        self.register_buffer("columns", torch.tensor([numbers[name] for name in student.classes]))
        self.adapter = InputAdapter(student.encoder, size, mean, std)

    @torch.no_grad()
    def forward(self, images: Tensor) -> Tensor:  # normalised for the student -> [B, K]
        return self.model(self.adapter(images)).float()[:, self.columns]


class Distillation(Finetuning):
    frozen = ["teacher"]

    def __init__(
        self, *parts: Any, teacher: ClassTeacher, config: DistillConfig, **options: Any
    ) -> None:
        super().__init__(*parts, **options)
        self.teacher, self.config = teacher, config
        self.charts = {
            **self.charts,
            "Loss against the labels": ["label_loss"],
            "Loss against the teacher": ["teacher_loss"],
        }

    def forward(self, batch: Tensors) -> Loss:
        images, config = self.fused(self.augmented, batch), self.config
        (own, distilled), taught = self.model.both_logits(images), self.teacher(images)
        if config.loss == "hard":
            by_teacher = F.cross_entropy(distilled, taught.argmax(dim=1), reduction="sum")
        else:
            found, wanted = (
                (x / config.temperature).log_softmax(dim=1) for x in (distilled, taught)
            )
            by_teacher = F.kl_div(found, wanted, reduction="sum", log_target=True)
            by_teacher = by_teacher * config.temperature**2
        by_label = self.label_losses(own, batch).sum()
        loss = by_label.lerp(by_teacher, config.weight or USUAL_WEIGHTS[config.loss])
        return loss, len(images), {"label_loss": by_label, "teacher_loss": by_teacher}


def with_distillation_token(model: Classifier, init: Stored | None) -> Classifier:
    """The token is a register: DeiT adds a position to it, which is only more of the same token."""
    encoder = model.encoder
    if init and (init.config.get("distilled") or encoder.config.registers == 1):  # it has one
        return Classifier(replace(model.config, distilled=True), encoder)
    shape = replace(encoder.config, registers=encoder.config.registers + 1)
    result = Classifier(replace(model.config, encoder=shape, distilled=True))
    tensors = encoder.state_dict()
    # A trained encoder knows what to do with a class token, and not with a random one.
    token = (
        encoder.cls_token + encoder.pos_embed[:, :1]
        if init
        else 0.02 * torch.randn(1, 1, shape.width)
    )
    tensors["reg_token"] = torch.cat([tensors.get("reg_token", token[:, :0]), token], dim=1)
    result.encoder.load_state_dict(tensors)
    return result


def _read_teacher(source: ModelSource, student: ClassifierConfig) -> tuple[Any, ...]:
    """Return the module, its classes and their order, its input's shape, its mean and its std."""
    source = value_of(source)
    stored = read_unconverted(source) if is_path(source) else None
    if stored and "architecture" in stored.config and "vitmae" not in stored.config:
        model, settings = (
            _from_timm(stored),
            stored.config.get("pretrained_cfg", {}) | stored.config,
        )
    elif hasattr(source, "pretrained_cfg"):
        model, settings = copy.deepcopy(source), source.pretrained_cfg
    else:
        ours = classifier_from(read_vit(source))
        config, shape = ours.config, ours.config.encoder
        require(config.task == "classification", f"The teacher is a {config.task} model.")
        require(
            shape.bands == student.encoder.bands
            and shape.value_range in ((), student.encoder.value_range),
            "The teacher has other bands or another value range. Give the student the same, with "
            "--model.bands and --model.value_range.",
        )
        inputs = shape.channels, *shape.image_size
        return ours, config.classes, config.folder_order, inputs, shape.mean, shape.std
    require(
        "vitmae_task" not in settings, "The teacher must be a model of one class for each image."
    )
    require(model.num_classes, "The teacher has no classification head.")
    classes = settings.get("label_names") or unnamed_classes(model.num_classes, "The teacher")
    return model, classes, "natural", settings["input_size"], settings["mean"], settings["std"]


def _from_timm(stored: Stored) -> Any:
    counts = {"num_classes": stored.config["num_classes"]} if "num_classes" in stored.config else {}
    try:
        model = created(stored, **counts)
        model.load_state_dict(stored.tensors)
    except RuntimeError as error:
        raise UserError(f"timm cannot build {stored.name}: {str(error)[:300]}") from None
    return model
