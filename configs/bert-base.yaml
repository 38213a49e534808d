# BERT-base, for billions of tokens on GPUs.
# Published (Devlin et al. 2019): the shape, the batch and the schedule. Unlike the paper, this has
# byte-level BPE, no next-sentence task, no dropout on attention weights, and one length.
# Not measured here.
model:
  objective: masked
  width: 768
  depth: 12
  heads: 12
  norm: post
  activation: gelu
  dropout: 0.1
  vocabulary: 30522
  context: 512
train:
  steps: 1000000
  batch_size: 256
optim:
  lr: 1.0e-4
  decay: linear
  betas: [0.9, 0.999]
  eps: 1.0e-6
  weight_decay: 0.01
  warmup_steps: 10000
  clip: 1.0
