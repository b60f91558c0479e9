# BERT-Base size: 110M parameters with a 30k vocabulary. docs/settings.md gives the source of the numbers.
model:
  arch: modern
  layers: 12
  hidden: 768
  heads: 12
  intermediate: 2048
data:
  seq_len: 128
  mask_rate: 0.3
train:
  steps: 70000
  global_batch: 4096
optimizer:
  lr: 8.0e-4
  weight_decay: 0.0125
schedule:
  kind: constant_then_decay
  warmup: 0.08
  decay: 0.2
phase2:
  share: 0.1
  seq_len: 512
