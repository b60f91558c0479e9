# Continue pretraining an existing model on your own text. The shape and dropout are that model's. See docs/adapting.md.
model:
  init_from: ???
data:
  seq_len: 512
  mask_rate: 0.15
train:
  epochs: 3
  global_batch: 32
optimizer:
  lr: 5.0e-5
  weight_decay: 0.01
schedule:
  kind: linear
  warmup: 0.1
eval:
  every: 200
  rows: 256
