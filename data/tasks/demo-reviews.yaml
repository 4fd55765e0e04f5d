format_version: 1
description: Sentiment of 64 made-up restaurant reviews, model-written and model-labelled
credit: Model-written and model-labelled for this project; a demonstration, not a benchmark
train: demo-reviews/train.jsonl
test: demo-reviews/test.jsonl
classes: [Negative, Positive]
defaults: {shots: [0, 1, 4], seeds: [0, 1, 2, 3, 4], limit: all}
formats:
  default:
    template: "Review: {input}\nSentiment: {answer}"
