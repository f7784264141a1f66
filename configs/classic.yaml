# The textbook recipe: each fold trains each whole network. It takes hours without a GPU.
#   stackfold run --preset classic
# Scores and times: docs/benchmarks.md
members:
  - backbone: mobilenetv2
    batch_size: 10
  - densenet121
  - inceptionresnetv2
depth: full
epochs: 10
batch_size: 16
optimizer: adam
learning_rate: 1e-4
schedule: plateau
early_stopping: true
head_start: random
batch_norm: trained
augment: false
learner: logreg
