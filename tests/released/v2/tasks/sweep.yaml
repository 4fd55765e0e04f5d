model: converted
task: tasks/classes.yaml
shots: [0, 1]
seeds: 0
limit: 4
select: [random, balanced]
methods: [contextual, batch]
report: false
out: runs/config
