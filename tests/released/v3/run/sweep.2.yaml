# To repeat this run: tare run --config sweep.yaml
# Paths are relative to the folder in which the command ran.
# It also had 'mine', which only Python can give.
format_version: 1
model: converted
task: tasks/classes.yaml
limit: 4
seeds: [0, 1]
out: run
report: false
