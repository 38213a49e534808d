# Transformer-XL's base model, on bytes, for GPUs.
# Published (enwik8, with --memory 2100): 1.06 bits a character. Not measured here.
# The paper carries 22 streams from step to step. Here a step has 6 sequences of four segments.
model:
  objective: causal
  width: 512
  depth: 12
  heads: 8
  norm: post
  activation: relu
  dropout: 0.1
  positions: relative
  vocabulary: 257
  context: 512
  memory: 512
train:
  steps: 400000
  batch_size: 6
optim:
  lr: 2.5e-4
  betas: [0.9, 0.999]
  warmup_steps: 0
  weight_decay: 0
  clip: 0.25
