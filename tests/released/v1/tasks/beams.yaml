test: free.jsonl
generation: {max_tokens: 2, beams: {count: 2}}
defaults: {shots: 0, seeds: 0}
