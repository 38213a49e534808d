# The ViT paper's masked patch prediction: mask tokens in the encoder, and each patch's mean colour.
# Published (Dosovitskiy et al. 2021; JFT-300M): 79.9 top-1 on ImageNet after fine-tuning.
# Not measured here.
model:
  size: base
  positions: learned
  decoder_depth: 0
  mask_ratio: 0.5
  decoys: 0.1
  target: mean_colour
train:
  steps: 1000000
  batch_size: 4096
optim:
  lr: 2.0e-4
  betas: [0.9, 0.999]
  warmup_steps: 10000
