# DeiT-S from scratch on ImageNet, for GPUs. Give --teacher for the distilled model.
# Published (with a RegNetY-16GF teacher): 81.2 top-1, and 79.9 without one. Not measured here.
model:
  size: small
  positions: learned
  pool: cls
  drop_path: 0.1
augment:
  rand_augment: rand-m9-mstd0.5-inc1
  erase: 0.25
  mixup: 0.8
  cutmix: 1.0
  smoothing: 0.1
  repeats: 3
train:
  epochs: 300
  batch_size: 1024
optim:
  base_lr: 2.5e-4 # the paper's 5e-4 for a batch of 512
  min_lr: 1.0e-5
  betas: [0.9, 0.999]
  weight_decay: 0.05
  warmup_epochs: 5
