# ViT-B learns a teacher's features under its own crops, on GPUs. Give --teacher for another one.
# Published for this method (MaskAlign; ImageNet-1k, 200 epochs, from CLIP): 85.4 top-1 fine-tuned.
# Not measured here.
teacher: facebook/dinov2-base
model:
  size: base
  mask_ratio: 0.7
augment:
  area: [0.2, 1.0]
train:
  epochs: 200
  batch_size: 1024
optim:
  base_lr: 1.5e-4
  betas: [0.9, 0.95]
  weight_decay: 0.05
  warmup_epochs: 20
