# anomalib train --config configs/ped2_paper.yaml
seed_everything: 0
model:
  class_path: TransAnomaly
  init_args:
    preset: paper
data:
  class_path: UCSDped
  init_args:
    root: ./datasets/ucsd
    category: UCSDped2
