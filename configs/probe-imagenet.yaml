# The paper's linear probe: BatchNorm, LARS, and new crops in every epoch.
# Published (He et al. 2021; ImageNet-1k): 68.0, 75.8 and 76.6 top-1 for ViT-B, L and H.
# Not measured here.
protocol: paper
model:
  pool: cls
  fit: crop
  crop_share: 0.875
  interpolation: bicubic
augment:
  area: [0.08, 1.0]
  clamp: true
train:
  epochs: 90
  batch_size: 16384
optim:
  name: lars
  base_lr: 0.1
  weight_decay: 0.0
  warmup_epochs: 10
  max_warmup: 0.12
