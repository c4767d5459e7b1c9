# anomalib train --config configs/ped2_fast_wide.yaml
seed_everything: 0
model:
  class_path: TransAnomaly
  init_args:
    preset: fast
    decoder_width: 0
    iterations: 1000
    learning_rate: 0.002
data:
  class_path: UCSDped
  init_args:
    root: ./datasets/ucsd
    category: UCSDped2
