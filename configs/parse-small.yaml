# A small constituency parser for tens of thousands of trees, on a CPU.
# Measured on CRAFT; the docs' results have the figures.
model:
  width: 192
  depth: 3
  heads: 4
  mlp_ratio: 2
  norm: pre
  positions: rotary
  dropout: 0.15
  vocabulary: 5000
  pointer: true
  tagging: true
smoothing: 0.05
train:
  epochs: 6
  min_steps: 300
  batch_size: 3072
optim:
  name: muon
  lr: 4.0e-3
  muon_iterations: 3
  decay: linear
  warmup_steps: 100
  betas: [0.9, 0.98]
  weight_decay: 0.1
  clip: 1.0
