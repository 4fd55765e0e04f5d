test: free.jsonl
generation: {max_tokens: 3, match: squad, pattern: '\W*(\w+)'}
defaults: {shots: 1, seeds: 0}
