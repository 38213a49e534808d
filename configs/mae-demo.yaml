# The tiny model of `vitmae demo`: about two minutes on two cores.
# It predicts raw pixels, so that all colour in its pictures is the model's own work.
# Measured: a training loss of about 0.18, and a recognisable cat.
model:
  width: 96
  depth: 3
  heads: 3
  patch_size: 4
  image_size: 32
  crop_share: 1.0
  decoder_width: 64
  decoder_depth: 2
  decoder_heads: 4
  target: raw
augment:
  area: [0.2, 1.0]
train:
  steps: 3600
  batch_size: 32
  compile: false
  log_every: 50
optim:
  lr: 2.0e-3
  warmup_epochs: 20
  clip: 1.0
