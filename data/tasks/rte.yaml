format_version: 1
description: Whether one text entails another
credit: The organisers of the PASCAL RTE challenges
released: 2009
glm_130b_mix: SuperGLUE
train: few-shot-learning/rte/train.jsonl
test: few-shot-learning/rte/val.jsonl
verbatim: true
classes: [not_entailment, entailment]
defaults: {shots: 4, seeds: [0, 1, 2, 3, 4], limit: 300}
formats:
  default:
    input: "{premise}\nquestion: {hypothesis} True or False?"
    template: " {input}\nanswer: {answer}"
    labels: [False, True]
