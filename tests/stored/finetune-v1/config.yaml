data: data
out: finetune-v1
val: data
init: null
devices: null
train:
  epochs: 10.0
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
  min_lr: 1.0e-06
  warmup_epochs: 1.0
  max_warmup: 0.1
  betas:
  - 0.9
  - 0.999
  weight_decay: 0.05
  clip: 1.0
  ema: 0.9
log:
  wandb: false
  wandb_project: vitmae
  tensorboard: false
model:
  size: null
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
  pool: mean
  drop_path: 0.0
  layer_decay: 0.75
  last_blocks: null
augment:
  area:
  - 0.35
  - 1.0
  aspect: 1.3333333333333333
  clamp: false
  flip: true
  rand_augment: null
  erase: 0.0
  mixup: 0.0
  cutmix: 0.0
  smoothing: 0.1
