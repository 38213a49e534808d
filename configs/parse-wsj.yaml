# The parser of "Attention Is All You Need": four layers of width 1024, for a GPU.
# Published (WSJ section 23, with --beam 21): 91.3 F1. Not measured here.
# The paper does not give its tuned dropout, rate or length, so these are the base translator's.
model:
  width: 1024
  depth: 4
  heads: 8
  mlp_ratio: 2
  norm: post
  dropout: 0.1
  vocabulary: 16000
smoothing: 0.1
train:
  steps: 100000
  batch_size: 25000
optim:
  lr: 4.9411e-4 # (1024 × 4000)^-0.5
  warmup_steps: 4000
  decay: inverse_sqrt
  betas: [0.9, 0.98]
  eps: 1.0e-9
  weight_decay: 0
