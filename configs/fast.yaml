# The most accuracy per minute: frozen networks, and a logistic head for each fold.
#   stackfold run --preset fast
# Scores and times: docs/benchmarks.md
members: [mobilenetv2, densenet121, inceptionresnetv2]
depth: head
