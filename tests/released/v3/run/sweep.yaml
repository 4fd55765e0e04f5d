# To repeat this run: tare study content-free --config sweep.yaml
# Paths are relative to the folder in which the command ran.
format_version: 1
model: converted
task: tasks/classes.yaml
limit: 4
shots: 1
seeds: 0
out: run
report: false
