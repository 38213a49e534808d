out: run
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
  keep_every: null
  select: null
  timeout_minutes: 30.0
optim:
  name: adamw
  base_lr: 0.00015
  lr: 0.01
  decay: cosine
  decay_share: 0.2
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
data: data
val: data
init: null
cache_gb: null
table:
  path: null
  label: null
  split: null
  group: null
  images: null
  unlabelled: null
teacher: null
distill:
  cache: false
  grid: null
  images: null
  pixel_weight: 0.0
igpt:
  objective: null
  colours: 512
loss: null
mask: null
transform: null
model:
  size: base
  measure_mean_std: null
  key: null
  head_task: null
  head_pool: null
  classes: null
  width: 8
  depth: 1
  heads: 1
  mlp_ratio: null
  activation: swiglu
  positions: rotary
  patch_size: 4
  image_size: 12
  channels: null
  bands: null
  value_range: null
  bit_depth: null
  mean: null
  std: null
  fit: null
  crop_share: null
  interpolation: null
  decoder_width: 384
  decoder_depth: 0
  decoder_heads: 6
  layer_decay: 1.0
  last_blocks: null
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
  flip_vertical: false
  quarter_turns: false
  masks: 2
  growth:
  - - 0.72
    - 0.3
  - - 0.86
    - 0.6
monitor:
  data: null
  images: 2000
