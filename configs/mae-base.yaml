# The paper's ViT-B pretraining, for ImageNet-sized data on GPUs.
# Published (He et al. 2021; ImageNet-1k, 1600 epochs): 83.6 top-1 fine-tuned, 68.0 by linear probe.
# Not measured here. For the paper's 800-epoch schedule, add --train.epochs 800.
model:
  size: base
  decoder_width: 512
  decoder_depth: 8
  decoder_heads: 16
  mask_ratio: 0.75
  target: normalised
augment:
  area: [0.2, 1.0]
train:
  epochs: 1600
  batch_size: 4096
optim:
  base_lr: 1.5e-4
  betas: [0.9, 0.95]
  weight_decay: 0.05
  warmup_epochs: 40
  max_warmup: 0.05
