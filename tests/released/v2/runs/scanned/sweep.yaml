# To repeat this run: tare run --config sweep.yaml
# Paths are relative to the folder in which the command ran.
format_version: 1
model: converted
task: tasks/passages.yaml
out: runs/scanned
methods: contextual
contamination: scan.json
report: false
