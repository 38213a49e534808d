# The paper's ViT-B fine-tuning, for ImageNet-sized data on GPUs.
# Published (He et al. 2021; ImageNet-1k, after 1600 epochs of pretraining): 83.6 top-1.
# Not measured here.
model:
  size: base
  pool: mean
  layer_decay: 0.65
  drop_path: 0.1
  fit: crop
  crop_share: 0.875
  interpolation: bicubic
augment:
  area: [0.08, 1.0]
  rand_augment: rand-m9-mstd0.5-inc1
  erase: 0.25
  mixup: 0.8
  cutmix: 1.0
  smoothing: 0.1
train:
  epochs: 100
  batch_size: 1024
optim:
  base_lr: 5.0e-4
  min_lr: 1.0e-6
  betas: [0.9, 0.999]
  weight_decay: 0.05
  warmup_epochs: 5
