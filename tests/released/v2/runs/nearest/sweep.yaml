# To repeat this run: tare run --config sweep.yaml
# Paths are relative to the folder in which the command ran.
format_version: 1
model: converted
out: runs/nearest
shots: 2
seeds: 0
methods: [contextual, batch]
select: nearest
report: false
train: tasks/train.csv
test: tasks/alike.csv
