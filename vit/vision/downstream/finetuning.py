"""This module builds the fine-tuning that the settings ask for."""

from functools import partial
from typing import Any

from vit.console import log
from vit.errors import require
from vit.store.stored import Stored
from vit.train.start import Result, train
from vit.vision.config import ViTConfig
from vit.vision.convert.loading import classifier_from
from vit.vision.heads import Classifier
from vit.vision.layers import freeze_all_but

from .deit import ClassTeacher, Distillation, with_distillation_token
from .finetune import AugmentedImages, Finetuning
from .settings import FinetuneConfig
from .task import SetUp


def finetune(config: FinetuneConfig) -> Result:
    """Start or resume the fine-tuning run that `config` describes."""
    return train(build_task, config)


def build_task(config: FinetuneConfig) -> Finetuning:
    options, parts = config.model, SetUp(config, config.model)
    if config.teacher is not None:
        pool: Any = "cls"
        norm_after_pool = False
        require(not parts.shape.causal, "A causal model has no use for a distillation token.")
    elif options.pool == "auto":
        pool, norm_after_pool = parts.own_pool, parts.shape.norm_after_pool
    else:
        pool, norm_after_pool = options.pool, options.pool == "mean"
    if parts.task == "segmentation":
        pool, norm_after_pool = "cls" if options.pool == "auto" else pool, False
    model = parts.classifier(pool, drop_path=options.drop_path, norm_after_pool=norm_after_pool)
    task_type: Any = Finetuning
    if config.teacher is not None:
        teacher = ClassTeacher(config.teacher, model.config)
        task_type = partial(Distillation, teacher=teacher, config=config.distill)
        model = with_distillation_token(model, parts.stored)
    has_head = parts.stored is not None and _carry_over_head(model, parts.stored)
    labels = parts.labels
    freeze_all_but(model.requires_grad_().encoder, options.last_blocks)
    return task_type(
        model,
        AugmentedImages(labels.files, labels, model.config.encoder, config.augment),
        parts.val(model),
        layer_decay=options.layer_decay,
        is_lr_relative=options.relative_lr,
        probes_first=options.head_init == "probe" and not (has_head or parts.has_begun),
        balance=config.balance,
        seed=config.train.seed,
        cache_gb=config.cache_gb,
        origin=parts.origin,
    )


def _carry_over_head(model: Classifier, stored: Stored) -> bool:
    """The old norm and head stay only if they still see the same input, and the same classes."""
    before, now = stored.config, model.config
    if ViTConfig(**before["encoder"]).norm_after_pool != now.encoder.norm_after_pool:
        model.encoder.norm.reset_parameters()
        return False
    same = before.get("classes"), before.get("pool", "cls"), before.get("task", "classification")
    if same != (now.classes, now.pool, now.task):
        return False
    old = classifier_from(stored)
    if old.head_dist and not model.head_dist:
        log("There is no --teacher, so the --init model's distillation head is left out.")
    weight, bias = old.plain_head()
    head = {
        "weight": weight / model.target_std[..., None],
        "bias": (bias - model.target_mean) / model.target_std,
    }
    model.head.load_state_dict(head)
    if model.head_dist:
        model.head_dist.load_state_dict(old.head_dist.state_dict() if old.head_dist else head)
    if model.attn_pool and old.attn_pool:
        model.attn_pool.load_state_dict(old.attn_pool.state_dict())
    return True
