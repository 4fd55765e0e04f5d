test: free.jsonl
generation: {max_tokens: 6, stop: "\x04", extract: all}
defaults: {shots: 0, seeds: 0}
