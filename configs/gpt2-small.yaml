# GPT-2 small, for billions of tokens on GPUs.
# Published (Radford et al. 2019): the shape, and steps of 512 sequences of 1,024 tokens. That paper
# gives no optimiser, so this is GPT-3's at the same size (Brown et al. 2020), for 300 billion tokens.
# Not measured here.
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
