# The default, sized for a laptop: each fold also trains the last blocks of most networks.
#   stackfold run --preset balanced
# Scores and times: docs/benchmarks.md
members:
  - mobilenetv2
  - densenet121
  - inceptionresnetv2
  - {backbone: convnext_tiny, depth: head}  # Its tail costs minutes, and adds next to nothing.
  - {backbone: dinov2_small, epochs: 6}
depth: tail
