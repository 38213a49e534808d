# Continues released weights on a few thousand images of your own.
# The architecture, preprocessing and target are those of the model in `init`.
# Expect the held-out loss on your images to fall below the released model's.
# Not measured at full length.
init: facebook/vit-mae-base
train:
  epochs: 50
  batch_size: 64
optim:
  base_lr: 1.5e-4
  warmup_epochs: 5
