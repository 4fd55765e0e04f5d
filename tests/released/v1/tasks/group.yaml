train: train.csv
classes: [sad, glad]
benchmark: true
defaults: {shots: 1, seeds: 0, limit: 4}
members:
  one: {test: test.csv}
  two: {test: test.csv, shots_from: first}
