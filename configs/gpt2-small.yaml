# GPT-2 small, for billions of tokens on GPUs.
# Not measured. The shape is the released model's; the optimiser is the usual one for this size, and
# the run has 300 billion tokens.
model:
  objective: causal
  width: 768
  depth: 12
  heads: 12
  vocabulary: 50257
  context: 1024
train:
  steps: 570000
  batch_size: 512
optim:
  lr: 6.0e-4
  min_lr: 6.0e-5
  betas: [0.9, 0.95]
  weight_decay: 0.1
  warmup_steps: 715
  clip: 1.0
