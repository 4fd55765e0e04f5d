# To repeat this run: tare run --config sweep.yaml
# Paths are relative to the folder in which the command ran.
format_version: 1
model: converted
task: tasks/classes.yaml
out: runs/axes
seeds: 0
limit: 4
methods: [contextual, batch]
select: [random, balanced, nearest-states, 'tasks/functions.py:same_ending']
report: false
