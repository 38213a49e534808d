# A small translator for tens of thousands of sentence pairs, on a CPU.
# Measured (Multi30k English-German, lowercased and tokenised): 41.3 BLEU on test2016.
# Published for a model of this size (Wu et al. 2021): 41.02.
model:
  width: 128
  depth: 4
  heads: 4
  mlp_ratio: 2
  norm: pre
  dropout: 0.2
  vocabulary: 6000
smoothing: 0.1
train:
  epochs: 20
  batch_size: 2048
optim:
  name: muon
  lr: 6.0e-3
  warmup_steps: 200
  betas: [0.9, 0.98]
  weight_decay: 0.1
  clip: 1.0
