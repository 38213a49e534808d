# finetune-transfer for segmentation. Each image has many labels, so batches are small.
# Measured on CamVid; the docs' results have the figures.
model:
  pool: auto
  head_init: probe
  layer_decay: 0.9
  relative_lr: true
  drop_path: 0.0
  fit: stretch # the whole image, so that nothing at its border is lost
  crop_share: 1.0
augment:
  crop: relative
  area: [0.75, 1.0]
  aspect: 1.15
train:
  epochs: 8
  batch_size: 8
optim:
  lr: 1.0e-4
  min_lr: 1.0e-6
  betas: [0.9, 0.999]
  warmup_epochs: 1
  max_warmup: 0.2
  clip: 1.0
