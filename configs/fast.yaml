# The most accuracy per minute: frozen networks, and a head for each fold.
#   stackfold run --preset fast
# Scores and times: docs/benchmarks.md
members: [mobilenetv2, convnext_tiny, {backbone: dinov2_small, shrink: 0.75}]
depth: head
