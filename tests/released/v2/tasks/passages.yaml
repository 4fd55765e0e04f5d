test: passages.jsonl
classes: [sad, glad]
defaults: {shots: 0, seeds: 0}
