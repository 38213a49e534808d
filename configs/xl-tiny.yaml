# gpt-tiny as a Transformer-XL: relative positions and a memory, for long documents on a CPU.
# Measured on CRAFT's articles; the docs' results have the figures.
model:
  objective: causal
  width: 128
  depth: 4
  heads: 4
  mlp_ratio: 2
  activation: swiglu
  positions: relative
  vocabulary: 4096
  context: 64
  memory: 128
train:
  epochs: 4
  min_steps: 200
  batch_size: 8
optim:
  name: muon
  lr: 6.0e-3
  decay: linear
  warmup_steps: 40
  weight_decay: 0.1
  clip: 1.0
