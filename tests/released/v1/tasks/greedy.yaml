test: passages.jsonl
reader: last-word
greedy_match: true
defaults: {shots: 0, seeds: 0}
