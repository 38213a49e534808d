# The base model of "Attention Is All You Need", for millions of sentence pairs on GPUs.
# Published (WMT14 English-German): 27.3 BLEU, tokenised and compound-split. sacreBLEU reads lower.
model:
  width: 512
  depth: 6
  heads: 8
  mlp_ratio: 4
  norm: post
  dropout: 0.1
  vocabulary: 37000
smoothing: 0.1
train:
  steps: 100000
  batch_size: 25000
optim:
  lr: 6.9877e-4  # (512 × 4000)^-0.5
  warmup_steps: 4000
  decay: inverse_sqrt
  betas: [0.9, 0.98]
  eps: 1.0e-9
  weight_decay: 0
  average_last: 5
  average_every: 1500  # the paper's ten minutes
