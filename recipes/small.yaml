# For about an hour on a CPU, with a vocabulary of about 8,192 tokens.
model:
  arch: modern
  layers: 6
  hidden: 128
  heads: 4
  intermediate: 256
  init_std: 0.056
data:
  seq_len: 32
  mask_rate: 0.3
train:
  steps: 9600
  global_batch: 64
optimizer:
  lr: 2.0e-3
schedule:
  kind: constant_then_decay
  warmup: 0.03
  decay: 0.3
phase2:
  share: 0.15
  seq_len: 128
checkpoint:
  minutes: 10
eval:
  every: 1000
  rows: 512
log:
  every: 50
