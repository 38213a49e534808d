"""A teacher gives frozen features for a student's images, on the student's grid.

Shapes: B batch, N of the student's patches, D the teacher's width.
"""

from dataclasses import replace

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from vit.inputs import ModelSource
from vit.vision.adapter import InputAdapter
from vit.vision.config import ViTConfig
from vit.vision.convert.adapt import adapted
from vit.vision.convert.loading import encoder_from, read_vit


class Teacher(nn.Module):
    """It sees the student's pixels, at its own patch size and under its own mean and std."""

    def __init__(self, model: ModelSource, student: ViTConfig, grid: int | None) -> None:
        """`grid` is the teacher's patches along the longer side. By default it is the student's."""
        super().__init__()
        stored, share = read_vit(model), (grid or max(student.grid)) / max(student.grid)
        own, self.student_grid = ViTConfig(**stored.config["encoder"]), student.grid
        rows, columns = (max(round(share * side), 1) * own.patch_size for side in student.grid)
        shape = replace(own, image_size=(rows, columns), drop_path=0.0, bands=(), value_range=())
        if student.channels not in (1, own.channels):  # grey is repeated; bands get shared kernels
            shape = replace(shape, channels=student.channels, mean=(), std=())
        self.encoder = encoder_from(adapted(stored, shape)).requires_grad_(False)
        self.adapter = InputAdapter(student, shape.image_size, shape.mean, shape.std)

    @torch.no_grad()
    def forward(self, images: Tensor) -> Tensor:  # normalised for the student -> [B, 1 + n, D]
        """Return the class token, and the patch tokens on the teacher's own grid."""
        tokens = self.encoder(self.adapter(images))
        return torch.cat([tokens[:, :1], tokens[:, self.encoder.num_prefix_tokens :]], dim=1)

    def resampling(self) -> Tensor:  # [N, n]
        """Return the matrix that interpolates the teacher's patches onto the student's grid."""
        rows, columns = self.encoder.config.grid
        basis = torch.eye(rows * columns).view(1, -1, rows, columns)
        spread = F.interpolate(basis, self.student_grid, mode="bilinear", antialias=True)
        return rearrange(spread, "1 n h w -> (h w) n")
