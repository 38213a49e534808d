# A small student from scratch on 32 px images and a CPU. Give --teacher to distil.
# Measured on CIFAR-10; the docs' results have the figures.
model:
  width: 96
  depth: 4
  heads: 3
  mlp_ratio: 2
  patch_size: 4
  image_size: 32
  crop_share: 1.0
  pool: cls
  drop_path: 0.0
augment:
  area: [0.4, 1.0]
  mixup: 0.8
  cutmix: 1.0
train:
  epochs: 30
  batch_size: 64
  compile: false
optim:
  name: muon
  lr: 4.0e-3
  muon_iterations: 3
  decay: linear
  warmup_epochs: 1
  clip: 1.0
