# The paper's supervised baseline: ViT-B from random weights, on ImageNet-sized data.
# Published (He et al. 2021; ImageNet-1k): 82.3 top-1. Not measured here.
model:
  size: base
  pool: mean
  drop_path: 0.1
augment:
  area: [0.08, 1.0]
  rand_augment: rand-m9-mstd0.5-inc1
  mixup: 0.8
  cutmix: 1.0
  smoothing: 0.1
train:
  epochs: 300
  batch_size: 4096
optim:
  base_lr: 1.0e-4
  betas: [0.9, 0.95]
  weight_decay: 0.3
  warmup_epochs: 20
  ema: 0.9999
