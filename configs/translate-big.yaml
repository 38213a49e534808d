# The big model of "Attention Is All You Need", for millions of sentence pairs on GPUs.
# Published (WMT14 English-German): 28.4 BLEU, tokenised and compound-split. sacreBLEU reads lower.
model:
  width: 1024
  depth: 6
  heads: 16
  mlp_ratio: 4
  norm: post
  dropout: 0.3
  vocabulary: 37000
smoothing: 0.1
train:
  steps: 300000
  batch_size: 25000
optim:
  lr: 4.9411e-4  # (1024 × 4000)^-0.5
  warmup_steps: 4000
  decay: inverse_sqrt
  betas: [0.9, 0.98]
  eps: 1.0e-9
  weight_decay: 0
  average_last: 20
  average_every: 600  # the paper's ten minutes
