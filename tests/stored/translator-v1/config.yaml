data: numbers
out: run
val: numbers
init: null
devices: null
train:
  epochs: 20.0
  min_steps: null
  steps: 4
  batch_size: 64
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
  name: muon
  base_lr: 0.00015
  lr: 0.006
  decay: cosine
  min_lr: 0.0
  warmup_epochs: 40.0
  warmup_steps: 200
  max_warmup: 0.1
  betas:
  - 0.9
  - 0.98
  eps: 1.0e-08
  weight_decay: 0.1
  clip: 1.0
  ema: null
  average_last: 2
  average_every: 1000
log:
  wandb: false
  wandb_project: vitmae
  tensorboard: false
source: en
target: de
encoding: utf-8
smoothing: 0.1
model:
  width: 8
  depth: 1
  heads: 2
  mlp_ratio: 2.0
  norm: pre
  dropout: 0.0
  vocabulary: 290
  max_length: null
