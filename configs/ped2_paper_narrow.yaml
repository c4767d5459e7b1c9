# The paper preset at a quarter of its width, for two CPU cores: anomalib train --config configs/ped2_paper_narrow.yaml
seed_everything: 0
model:
  class_path: TransAnomaly
  init_args:
    preset: paper
    widths: [16, 32, 64, 128]
    dim: 128
    discriminator_widths: [32, 64, 128, 128]
    iterations: 5000
data:
  class_path: UCSDped
  init_args:
    root: ./datasets/ucsd
    category: UCSDped2
