format_version: 1
description: Whether a speaker is committed to a clause (CommitmentBank)
credit: de Marneffe et al. 2019
released: 2019-05
glm_130b_mix: SuperGLUE
train: few-shot-learning/cb/train.jsonl
test: few-shot-learning/cb/val.jsonl
verbatim: true
classes: [contradiction, neutral, entailment]
strip: [premise]
defaults: {shots: 4, seeds: [0, 1, 2, 3, 4], limit: 300}
formats:
  default:
    input: "{premise}\nquestion: {hypothesis}. true, false, or neither?"
    template: "{input}\nanswer: {answer}"
    labels: [false, neither, true]
