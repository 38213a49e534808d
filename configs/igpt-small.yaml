# iGPT-S: next-pixel prediction on 32 px images, for GPUs. M is 1024 × 36, and L 1536 × 48, 16 heads.
# Published (iGPT-L, pretrained on ImageNet): 96.3 top-1 by a linear probe on CIFAR-10.
# Not measured here.
igpt:
  objective: next_pixel
  colours: 512
model:
  width: 512
  depth: 24
  heads: 8
  activation: quick_gelu
  positions: learned
  patch_size: 1
  image_size: 32
  crop_share: 1.0
augment:
  crop: fixed
train:
  steps: 1000000
  batch_size: 128
optim:
  lr: 3.0e-3
  betas: [0.9, 0.95]
  weight_decay: 0
  warmup_epochs: 1
