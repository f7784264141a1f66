# The default, sized for a laptop: all six networks, most of them frozen.
#   stackfold run --preset balanced
# Scores and times: docs/benchmarks.md
members:
  - mobilenetv2
  - {backbone: densenet121, depth: head}
  - {backbone: inceptionresnetv2, depth: head}
  - {backbone: convnext_tiny, depth: head}
  - {backbone: dinov2_small, depth: head, shrink: 0.75}
  - {backbone: siglip2_base, depth: head}
depth: tail
