# A small iGPT on images scaled to 16 px, at a size that learns on a CPU in minutes.
# Measured on CIFAR-10; the docs' results have the figures.
igpt:
  objective: next_pixel
  colours: 128
model:
  width: 128
  depth: 4
  heads: 2
  mlp_ratio: 2
  activation: quick_gelu
  positions: rotary
  patch_size: 1
  image_size: 16
  crop_share: 1.0
augment:
  area: [0.8, 1.0]
train:
  epochs: 1
  min_steps: 200
  batch_size: 32
  compile: false
optim:
  name: muon
  lr: 6.0e-3
  muon_iterations: 3
  decay: linear
  warmup_steps: 50
