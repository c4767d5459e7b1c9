# anomalib train --config configs/avenue_fast.yaml
seed_everything: 0
model:
  class_path: TransAnomaly
  init_args:
    preset: fast
data:
  class_path: Avenue
  init_args:
    root: ./datasets/avenue
