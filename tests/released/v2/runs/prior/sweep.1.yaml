# To repeat this run: tare run --config sweep.yaml
# Paths are relative to the folder in which the command ran.
format_version: 1
model: converted
task: tasks/classes.yaml
out: runs/prior
seeds: 0
methods: [batch, auto]
prior: [0.6, 0.4]
report: false
