# BEiT without its visual tokens: 40% hidden in blocks, no decoder, and raw pixels as the target.
# Published (Bao et al. 2022; ImageNet-1k, 300 epochs): 81.04 top-1 fine-tuned; 82.86 with tokens.
# Not measured here. Unlike BEiT, this has no colour jitter, drop path or layer scale.
model:
  size: base
  positions: learned
  decoder_depth: 0
  mask_ratio: 0.4
  masking: block
  target: raw
augment:
  area: [0.08, 1.0]
train:
  epochs: 300
  batch_size: 2048
optim:
  lr: 1.5e-3
  min_lr: 1.0e-5
  betas: [0.9, 0.999]
  weight_decay: 0.05
  warmup_epochs: 10
  clip: 3.0
