# To repeat this run: tare run --config sweep.yaml
# Paths are relative to the folder in which the command ran.
format_version: 1
model: converted
out: wrong/item-is-a-shot
shots: 4
seeds: 0
methods: [contextual, batch]
report: false
train: tasks/few.csv
test: tasks/repeats.csv
