# BERT-Large as published in 2018. Its corpus needs `prepare --sentences`. docs/settings.md lists what differs.
model:
  arch: bert
  layers: 24
  hidden: 1024
  heads: 16
  intermediate: 4096
  dropout: 0.1
data:
  seq_len: 128
  mask_rate: 0.15
  pair_task: nsp
train:
  steps: 1000000
  global_batch: 256
optimizer:
  lr: 1.0e-4
  beta2: 0.999
  weight_decay: 0.01
schedule:
  kind: linear
  warmup: 0.01
  final: 0
phase2:
  share: 0.1
  seq_len: 512
  global_batch: 256
eval:
  every: 10000
log:
  every: 100
