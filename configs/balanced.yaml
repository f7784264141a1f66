# The default, sized for a laptop: each fold also trains the last blocks of each network.
#   stackfold run --preset balanced
# Scores and times: docs/benchmarks.md
members: [mobilenetv2, densenet121, inceptionresnetv2]
depth: tail
