# To repeat this run: tare run --config sweep.yaml
# Paths are relative to the folder in which the command ran.
format_version: 1
model: converted
task: tasks/classes.yaml
out: runs/ensembles
limit: 4
methods: [contextual, batch]
format: all
ensemble: [seeds, formats]
report: false
