format_version: 1
description: Topics of 192 made-up news items, model-written and model-labelled
credit: Model-written and model-labelled for this project; a demonstration, not a benchmark
train: demo/train.jsonl
test: demo/test.jsonl
classes: [Politics, Sports, Business, Science]
explain: true
defaults: {shots: [1, 4, 8], seeds: [0, 1, 2, 3, 4], limit: all}
formats:
  default:
    template: "Article: {input}\nAnswer: {answer}"
