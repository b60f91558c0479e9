# The settings of a bertforge run, rewritten at each start.
run:
  dir: distilled
  seed: 0
  from: null
model:
  init_from: null
  new_vocabulary: false
  arch: modern
  layers: 2
  source_layers: null
  hidden: 8
  heads: 2
  intermediate: 8
  max_positions: 32
  dropout: 0.0
  init_std: 0.02
  extension: keep
  rope_base: 160000.0
  local_rope_base: 10000.0
  norm_eps: null
  segments: 2
  position_offset: 0
data:
  corpus: corpus
  seq_len: 16
  mask_rate: 0.3
  final_mask_rate: null
  masking: token
  pair_task: none
  workers: 0
train:
  steps: 8
  global_batch: 4
  first_batch: null
  batch_ramp: 0.1
  micro_batch: auto
  precision: fp32
  gradient_checkpointing: none
  compile: auto
  flash_attention: true
  profile: false
  deepspeed_config: null
  stall_minutes: 15.0
optimizer:
  lr: 0.02
  beta1: 0.9
  beta2: 0.98
  eps: 1.0e-06
  weight_decay: 0.02
  clip: 1.0
schedule:
  kind: constant_then_decay
  warmup: 0.05
  decay: 0.3
  final: 0.02
phase2:
  share: 0.25
  seq_len: 32
  global_batch: null
  lr: null
phase3:
  share: 0.0
  seq_len: null
  global_batch: null
  lr: null
distill:
  teacher: scratch/bert
  weight: 1.0
  temperature: 2.0
checkpoint:
  every: 0
  minutes: 5.0
  keep: 3
  keep_every: 0
divergence:
  patience: 10
  rise: 0.75
  spike: 0.0
  rollbacks: 3
eval:
  every: 2
  rows: 512
  probe: null
log:
  every: 1
card:
  language: null
  license: null
