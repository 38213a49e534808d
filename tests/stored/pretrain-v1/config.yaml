data: data
out: pretrain-v1
val: data
init: null
devices: null
train:
  epochs: 1600.0
  min_steps: null
  steps: 4
  batch_size: 4
  micro_batch: null
  seed: 0
  device: cpu
  precision: fp32
  compile: auto
  cuda_graph: true
  checkpoint_activations: false
  workers: null
  log_every: 1
  eval_every: null
  save_every: 2
  save_minutes: 10.0
optim:
  name: adamw
  base_lr: 0.00015
  lr: 0.01
  min_lr: 0.0
  warmup_epochs: 40.0
  max_warmup: 0.05
  betas:
  - 0.9
  - 0.95
  weight_decay: 0.05
  clip: null
  ema: null
log:
  wandb: false
  wandb_project: vitmae
  tensorboard: false
model:
  size: base
  width: 8
  depth: 1
  heads: 2
  patch_size: 4
  image_size: 8
  channels: null
  bit_depth: null
  mean: null
  std: null
  fit: null
  crop_share: null
  interpolation: null
  decoder_width: 8
  decoder_depth: 1
  decoder_heads: 2
  mask_ratio: 0.75
  target: normalised
augment:
  area:
  - 0.2
  - 1.0
  aspect: 1.3333333333333333
  clamp: false
  flip: true
monitor:
  data: null
  images: 2000
