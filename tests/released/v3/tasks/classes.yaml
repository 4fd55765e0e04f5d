format_version: 1
train: train.csv
test: test.csv
classes: [sad, glad]
defaults: {shots: 2, seeds: [0, 1]}
formats:
  default:
    instruction: Moods.
    template: "{input}\nMood: {answer}"
    labels: [[sad, bad], glad]
  terse: {template: "{input} is {answer}!"}
