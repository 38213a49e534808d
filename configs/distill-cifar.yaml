# mae-cifar's encoder learns from DINOv2's cached features, in a few minutes of one core.
# Measured on CIFAR-10; the docs' results have the figures.
teacher: facebook/dinov2-small
distill:
  cache: true
  grid: 5
  images: 13000
model:
  width: 192
  depth: 6
  heads: 3
  patch_size: 4
  image_size: 32
  crop_share: 1.0
  mask_ratio: 0.75
train:
  epochs: 7
  batch_size: 128
  compile: false
optim:
  name: muon
  lr: 5.0e-3
  muon_momentum: 0.9
  muon_iterations: 3
  decay: linear
  warmup_steps: 50
