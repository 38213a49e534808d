# The quick probe: encodes each image once, and fits a linear head by cross-validation.
# Measured against scikit-learn in the docs' results. It is not the paper's protocol.
protocol: quick
model: # the whole image, so that nothing at its border is lost
  fit: stretch
  crop_share: 1.0
train: # the length and the optimiser are for attention pooling, and for a sweep
  epochs: 10
  min_steps: 600
  batch_size: 64
  log_every: 50
  compile: false
optim:
  lr: 3.0e-4
  betas: [0.9, 0.999]
  weight_decay: 0.05
  warmup_epochs: 0
