# The comparison of ways of prompting in results.md: tare run --config docs/prompting.yaml
format_version: 1
model: gpt2
task: [sst2, trec, agnews, cb]
shots: 4
seeds: 0-2
limit: 150
select: [random, nearest]
scoring: [direct, channel]
ensemble: seeds
methods: [contextual, batch]
out: runs/prompting
