# To repeat this run: tare run --config sweep.yaml
# Paths are relative to the folder in which the command ran.
format_version: 1
model: converted
task: tasks/classes.yaml
out: runs/states
seeds: 0
methods: [hidden, cluster, linear, auto]
labelled: 16
report: false
