format_version: 1
description: The kind of thing that an encyclopedia entry is about
credit: DBpedia; Zhang, Zhao and LeCun 2015
released: 2015-09
glm_130b_mix: DBpedia
size: 70000
train: few-shot-learning/dbpedia/train_subset.csv
test: few-shot-learning/dbpedia/test.csv
answer: Class
verbatim: true
classes: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14]
replace: [['""', '"']]
defaults: {shots: 4, seeds: [0, 1, 2, 3, 4], limit: 300}
formats:
  default:
    instruction: Classify the documents based on whether they are about a Company, School, Artist, Athlete, Politician, Transportation, Building, Nature, Village, Animal, Plant, Album, Film, or Book.
    input: "{Text}"
    template: "Article: {input}\nAnswer: {answer}"
    # The paper's code clips labels to one token.
    labels: [Company, School, Artist, Ath, Polit, Transportation, Building, Nature, Village, Animal, Plant, Album, Film, Book]
  whole-words:
    labels: [Company, School, Artist, Athlete, Politician, Transportation, Building, Nature, Village, Animal, Plant, Album, Film, Book]
