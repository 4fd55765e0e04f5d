# To repeat this run: tare run --config sweep.yaml
# Paths are relative to the folder in which the command ran.
format_version: 1
model: converted
out: wrong/nearest-reads-test-labels
shots: 2
seeds: 0
limit: 8
methods: [hidden, linear, batch]
select: nearest
report: false
train: tasks/train.csv
