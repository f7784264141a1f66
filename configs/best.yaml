# The highest accuracy: balanced, with a longer training for DINOv2.
#   stackfold run --preset best
# Scores and times: docs/benchmarks.md
members:
  - mobilenetv2
  - densenet121
  - inceptionresnetv2
  - {backbone: convnext_tiny, depth: head}
  - {backbone: dinov2_small, epochs: 12}
depth: tail
