# To repeat this run: tare run --config sweep.yaml
# Paths are relative to the folder in which the command ran.
format_version: 1
model: converted
out: runs/prior
shots: 2
seeds: 0
methods: [batch, auto]
prior: train
report: false
train: tasks/skewed.csv
test: tasks/test.csv
