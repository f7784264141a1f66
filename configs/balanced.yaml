# The default, sized for a laptop. Each fold also trains the last blocks of the older networks.
# The tails of the newer two cost minutes and add next to nothing.
#   stackfold run --preset balanced
# Scores and times: docs/benchmarks.md
members:
  - mobilenetv2
  - densenet121
  - inceptionresnetv2
  - {backbone: convnext_tiny, depth: head}
  - {backbone: dinov2_small, depth: head}
depth: tail
