# The quick probe by AdamW at seven rates, whose time is fixed by its steps, however many classes.
# Measured on CIFAR-10 in the docs' results. It is not the paper's protocol.
protocol: quick
sweep: [0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0]
train:
  epochs: 10
  min_steps: 500
  batch_size: 512
  log_every: 50
  compile: false
optim:
  lr: 1.0e-3
  betas: [0.9, 0.999]
  weight_decay: 0.05
  warmup_epochs: 0
