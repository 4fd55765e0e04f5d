# To repeat this run: tare run --config sweep.yaml
# Paths are relative to the folder in which the command ran.
format_version: 1
model: chat
task: tasks/classes.yaml
out: runs/chat
seeds: 0
limit: 4
methods: [contextual, batch]
report: false
chat_prefill: true
