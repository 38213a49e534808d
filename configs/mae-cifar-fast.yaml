# mae-cifar's encoder, pretrained in less time: one decoder block, Muon, and images that grow.
# Measured (CIFAR-10, 5,000 labels): 55 top-1 by probe and 63 fine-tuned, after 5.5 minutes on one
# core. mae-cifar has 57 and 66 after 25 minutes.
model:
  width: 192
  depth: 6
  heads: 3
  patch_size: 4
  image_size: 32
  crop_share: 1.0
  decoder_width: 128
  decoder_depth: 1
  decoder_heads: 4
  mask_ratio: 0.75
  target: normalised
augment:
  area: [0.8, 1.0]
  growth: [[0.5, 0.15], [0.75, 0.7]]
  masks: 2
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
