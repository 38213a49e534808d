data: data
out: pretrain-v2
val: data
init: null
devices: null
train:
  epochs: 800.0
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
  decay: cosine
  min_lr: 0.0
  warmup_epochs: 40.0
  warmup_steps: null
  max_warmup: 0.05
  betas:
  - 0.9
  - 0.95
  muon_momentum: 0.95
  muon_iterations: 5
  eps: 1.0e-08
  weight_decay: 0.05
  clip: null
  ema: null
  average_last: null
  average_every: 1000
log:
  wandb: false
  wandb_project: vitmae
  tensorboard: false
model:
  size: base
  width: 8
  depth: 1
  heads: 1
  mlp_ratio: null
  activation: swiglu
  positions: rotary
  patch_size: 4
  image_size: 12
  channels: null
  bit_depth: null
  mean: null
  std: null
  measure_mean_std: null
  fit: null
  crop_share: null
  interpolation: null
  decoder_width: 384
  decoder_depth: 0
  decoder_heads: 6
  mask_ratio: 0.75
  masking: block
  target: normalised
  encoder_mask_tokens: null
  decoys: 0.2
augment:
  crop: resized
  area:
  - 0.2
  - 1.0
  aspect: 1.3333333333333333
  clamp: false
  flip: true
  masks: 2
  growth:
  - - 0.72
    - 0.3
  - - 0.86
    - 0.6
monitor:
  data: null
  images: 2000
