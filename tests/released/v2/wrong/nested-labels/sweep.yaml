# To repeat this run: tare run --config sweep.yaml
# Paths are relative to the folder in which the command ran.
format_version: 1
model: converted
out: wrong/nested-labels
shots: 2
seeds: 0
methods: [contextual, batch]
report: false
train: tasks/train.csv
test: tasks/test.csv
labels: [sad=good, glad=good enough]
