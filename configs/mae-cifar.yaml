# The paper's method on 32 px images, at a size that learns on a CPU in minutes.
# Measured (CIFAR-10, two cores): a held-out loss of 0.48 in about a quarter of an hour.
model:
  width: 192
  depth: 6
  heads: 3
  patch_size: 4
  image_size: 32
  crop_share: 1.0
  decoder_width: 128
  decoder_depth: 2
  decoder_heads: 4
  mask_ratio: 0.75
  target: normalised
augment:
  area: [0.8, 1.0]
train:
  epochs: 6
  batch_size: 128
optim:
  base_lr: 3.0e-3
  warmup_epochs: 1
