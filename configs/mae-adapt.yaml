# Continues released weights on a few thousand images of your own.
# The architecture, preprocessing and target are those of the model in `init`.
# Measured on EuroSAT and ELPV, where a few-label probe gains 1 to 2 points; see the docs' results.
init: facebook/vit-mae-base
model:
  layer_decay: 0.7
train:
  epochs: 2
  min_steps: 150
  batch_size: 64
optim:
  lr: 1.0e-3
  warmup_epochs: 5
