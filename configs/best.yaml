# The highest accuracy: balanced, with DINOv2 fine-tuned, more pixels, and patches for small defects.
#   stackfold run --preset best
# Scores and times: docs/benchmarks.md
members:
  - mobilenetv2
  - {backbone: densenet121, depth: head}
  - {backbone: inceptionresnetv2, depth: head}
  - {backbone: convnext_tiny, depth: head}
  - {backbone: dinov2_small, epochs: 12}
  - {backbone: siglip2_base, depth: head}
  - {backbone: patches, depth: head}
depth: tail
max_resolution: 320
