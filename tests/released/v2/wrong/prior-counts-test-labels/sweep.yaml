# To repeat this run: tare run --config sweep.yaml
# Paths are relative to the folder in which the command ran.
format_version: 1
model: converted
out: wrong/prior-counts-test-labels
shots: 2
seeds: 0
limit: 5
methods: [contextual, batch]
prior: train
report: false
train: tasks/skewed.csv
