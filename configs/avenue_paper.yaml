# anomalib train --config configs/avenue_paper.yaml
seed_everything: 0
model:
  class_path: TransAnomaly
  init_args:
    preset: paper
data:
  class_path: Avenue
  init_args:
    root: ./datasets/avenue
