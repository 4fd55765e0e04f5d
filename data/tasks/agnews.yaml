format_version: 1
description: Topic of news articles
credit: A. Gulli; Zhang, Zhao and LeCun 2015
released: 2015-09
glm_130b_mix: AG News
train: few-shot-learning/agnews/train.csv
test: few-shot-learning/agnews/test.csv
answer: Class Index
verbatim: true
classes: [1, 2, 3, 4]
replace: [[" #39;s", "'s"], [" quot;", '"'], ['\', " "], [" #39;ll", "'ll"]]
defaults: {shots: 4, seeds: [0, 1, 2, 3, 4], limit: 300}
formats:
  default:
    instruction: Classify the news articles into the categories of World, Sports, Business, and Technology.
    input: "{Title}. {Description}"
    template: "Article: {input}\nAnswer: {answer}"
    labels: [World, Sports, Business, [Technology, Science]]
