# mae-base's encoder in less time: one narrow decoder block, Muon, and images that grow.
# Published on ImageNet-1k for one decoder block (He et al. 2021): equal fine-tuning, and a linear
# probe that is 8 points lower.
# Not measured: this combination has never been trained on ImageNet, and its rate is mae-base's.
model:
  size: base
  decoder_width: 384
  decoder_depth: 1
  decoder_heads: 6
  mask_ratio: 0.75
  target: normalised
augment:
  area: [0.2, 1.0]
  growth: [[0.72, 0.3], [0.86, 0.6]] # 160, 192, and then 224 px
  masks: 2
train:
  epochs: 800
  batch_size: 4096
optim:
  name: muon
  base_lr: 1.5e-4
  betas: [0.9, 0.95]
  weight_decay: 0.05
  warmup_epochs: 40
  max_warmup: 0.05
