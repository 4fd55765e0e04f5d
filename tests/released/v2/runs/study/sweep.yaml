# To repeat this run: tare study attention --config sweep.yaml
# Paths are relative to the folder in which the command ran.
format_version: 1
model: converted
out: runs/study
task: tasks/classes.yaml
shots: 1
seeds: 0
limit: 4
methods: [contextual, batch]
attention: [causal, prefix]
report: false
