format_version: 1
description: Sentiment of sentences from film reviews
credit: Socher et al. 2013
released: 2013-10
glm_130b_mix: Rotten Tomatoes, the source of these sentences
reader: label-first
train: few-shot-learning/sst2/stsa.binary.train
test: few-shot-learning/sst2/stsa.binary.test
classes: [0, 1]
defaults: {shots: 4, seeds: [0, 1, 2, 3, 4], limit: 300}
formats:
  default:
    template: "Review: {input}\nSentiment: {answer}"
    labels: [Negative, Positive]
  # The 15 kinds of format that Zhao et al. compare, in their order, but reworded.
  answer:
    template: "Review: {input}\nAnswer: {answer}"
  answer-good-bad:
    template: "Review: {input}\nAnswer: {answer}"
    labels: [bad, good]
  note:
    template: "Just back from the cinema, and here is my note: {input} Critics rate this film as {answer}"
    labels: [bad, good]
  monthly:
    instruction: Our round-up of the film reviews of the month follows.
    template: "Our critic writes: \"{input}\" Her feeling about the film is {answer}."
    labels: [negative, positive]
  encyclopedia:
    instruction: Reception
    template: "The chief critic of a weekly film magazine commented, \"{input}\" On the whole, reviewers judged the film {answer}."
    labels: [bad, good]
  is-positive:
    template: "Review: {input}\nIs it positive? {answer}"
    labels: [No, Yes]
  which-sentiment:
    template: "Review: {input}\nQuestion: Which sentiment does this review show, Positive or Negative?\nAnswer: {answer}"
  opinion:
    template: "Review: {input}\nQuestion: Does the writer find the film good or bad?\nAnswer: {answer}"
    labels: [bad, good]
  tweet:
    template: "Question: Does the writer of this tweet find the film good or bad?\nTweet: {input}\nAnswer: {answer}"
    labels: [bad, good]
  impression:
    template: "{input} All in all, I thought the film was {answer}"
    labels: [bad, good]
  verb:
    template: "{input} To be honest, I {answer} this film."
    labels: [hated, liked]
  anecdote:
    template: "{input} A friend wanted my score out of 5 stars, so I told him {answer}"
    labels: [0, 5]
  input:
    template: "Input: {input}\nSentiment: {answer}"
  true-false:
    template: "Review: {input}\nPositive: {answer}"
    labels: [False, True]
  stars:
    template: "Review: {input}\nStars: {answer}"
    labels: [0, 5]
