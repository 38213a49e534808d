# Continues a trained language model on your own text. It needs --init.
# Not measured. The rate is the usual one for fine-tuning GPT-2 and BERT.
length: 256
train:
  epochs: 3
  batch_size: 8
optim:
  lr: 5.0e-5
  decay: linear
  betas: [0.9, 0.999]
  weight_decay: 0.01
  warmup_steps: 100
  clip: 1.0
