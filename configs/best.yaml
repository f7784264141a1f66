# The highest accuracy: balanced, with mirrored images and a longer training for the newer two.
# Pass --no-flips for text, or where left and right matter.
#   stackfold run --preset best
# Scores and times: docs/benchmarks.md
members:
  - mobilenetv2
  - densenet121
  - inceptionresnetv2
  - {backbone: convnext_tiny, depth: head, flips: true}
  - {backbone: dinov2_small, epochs: 12, flips: true}
depth: tail
