# To repeat this run: tare run --config sweep.yaml
# Paths are relative to the folder in which the command ran.
format_version: 1
model: converted
task: tasks/classes.yaml
limit: 5
seeds: 0
methods: [contextual, batch]
out: run
report: false
