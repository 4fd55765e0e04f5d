test: options.jsonl
options: choices
length_normalised: true
defaults: {shots: 0, seeds: 0}
