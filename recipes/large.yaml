# BERT-Large size: 340M parameters with a 30k vocabulary. docs/settings.md gives the source of the numbers.
model:
  arch: modern
  layers: 24
  hidden: 1024
  heads: 16
  intermediate: 2816
data:
  seq_len: 128
  mask_rate: 0.3
train:
  steps: 70000
  global_batch: 4096
optimizer:
  lr: 5.0e-4
  weight_decay: 0.02
schedule:
  kind: constant_then_decay
  warmup: 0.055
  decay: 0.2
phase2:
  share: 0.1
  seq_len: 512
