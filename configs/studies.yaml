# The experiments of the paper's section IV: python benchmarks/studies.py configs/ped2_fast_wide.yaml
# Grids are written as for `anomalib benchmark`. Loss weights are multiples of the preset's intensity weight.

every_run:  # scored by frame PSNR, as in the paper, so the fast preset's pace head has no use
  scoring: psnr
  pace_weight: 0

retrained:
  Spatial depth:
    spatial_depth: {grid: [0, 1, 2, 3, 4, 5, 6]}
  Temporal depth:
    temporal_depth: {grid: [1, 2, 3]}
  Losses:
    difference_weight: {grid: [0, 0.01]}
    gradient_weight: {grid: [0, 1]}

# Size and stride. The paper's text names only 64/32 and 64/64 of its ten.
windows: [[16, 8], [16, 16], [32, 8], [32, 16], [32, 32], [64, 16], [64, 32], [64, 64], [128, 32], [128, 64]]

# The shares of the run after which its weights are tested, besides its end.
snapshots: [0.05, 0.1, 0.2, 0.4, 0.7]
