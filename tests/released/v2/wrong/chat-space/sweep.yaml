# To repeat this run: tare run --config sweep.yaml
# Paths are relative to the folder in which the command ran.
format_version: 1
model: chat-spaced
task: tasks/classes.yaml
out: wrong/chat-space
seeds: 0
limit: 4
methods: [contextual, batch]
report: false
chat: true
