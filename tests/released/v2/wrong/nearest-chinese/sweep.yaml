# To repeat this run: tare run --config sweep.yaml
# Paths are relative to the folder in which the command ran.
format_version: 1
model: converted
out: wrong/nearest-chinese
shots: 1
seeds: 0
methods: [contextual, batch]
select: nearest
report: false
train: tasks/chinese-train.csv
test: tasks/chinese-test.csv
