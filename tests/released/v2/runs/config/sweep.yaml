# To repeat this run: tare run --config sweep.yaml
# Paths are relative to the folder in which the command ran.
format_version: 1
model: converted
task: tasks/classes.yaml
out: runs/config
shots: [0, 1]
seeds: 0
limit: 4
methods: [contextual, batch]
select: [random, balanced]
report: false
