test: numbers.csv
generation: {max_tokens: 3, pattern: '\S+(\.\d+)?'}
defaults: {shots: 0, seeds: 0}
