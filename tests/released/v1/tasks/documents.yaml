test: documents.jsonl
documents: {weights: {a: 1, b: 3}}
