format_version: 1
description: Chinese language understanding, on the dev splits of 11 tasks
credit: Xu et al. 2020, and the makers of each set
released: 2019-11
benchmark: true
reader: clue
test: clue/{member}/dev.json
shots_from: others
defaults: {shots: 0, seeds: 0, format: all}
# The prompts are model-written: two in Chinese (default, zh-2) and two in English.
members:
  afqmc:
    size: 4316
    description: Whether two questions to a payment service mean the same
    classes: [0, 1]
    probe_replaces: [sentence1, sentence2]
    length_normalised: false
    formats:
      default:
        input: "句子一：{sentence1}\n句子二：{sentence2}"
        template: "{input}\n这两句话的意思{answer}。"
        labels: [不同, 相同]
      zh-2:
        input: "“{sentence1}”和“{sentence2}”"
        template: "{input}说的是一回事吗？\n答：{answer}"
        labels: [否, 是]
      en:
        input: "Sentence 1: {sentence1}\nSentence 2: {sentence2}"
        template: "{input}\nDo they mean the same? {answer}"
        labels: [No, Yes]
      en-2:
        input: "\"{sentence1}\" and \"{sentence2}\""
        template: "The meanings of {input} are {answer}."
        labels: [different, alike]
  c3:
    defaults: {overflow: truncate}
    size: 3816
    released: 2019-04
    description: Questions on dialogues and short texts, with two to four options
    reader: c3
    test: clue/c3/d-dev.json
    options: choice
    answer: answer
    probe_replaces: [passage, question]
    length_normalised: true
    formats:
      default:
        input: "{passage}\n问题：{question}"
        template: "{input}\n答案：{answer}"
      zh-2:
        input: "{passage}\n问题：{question}\n选项：{choice_list}"
        template: "{input}\n正确的选项是：{answer}"
      en:
        input: "{passage}\nQuestion: {question}"
        template: "{input}\nAnswer: {answer}"
      en-2:
        input: "{passage}\nQuestion: {question}\nOptions: {choice_list}"
        template: "{input}\nThe right option is: {answer}"
  cluewsc2020:
    size: 304
    released: 2020-03-25
    description: Whether a pronoun refers to a given noun
    classes: [false, true]
    probe_replaces: [marked, pronoun, noun]
    length_normalised: false
    formats:
      default:
        input: "{marked}\n问：这里的【{pronoun}】指的是“{noun}”吗？"
        template: "{input}\n答：{answer}"
        labels: [否, 是]
      zh-2:
        input: "{marked}\n把【{pronoun}】理解为“{noun}”"
        template: "{input}是{answer}的。"
        labels: [错误, 正确]
      en:
        input: "{marked}\nDoes 【{pronoun}】 refer to \"{noun}\"?"
        template: "{input} {answer}"
        labels: [No, Yes]
      en-2:
        input: "{marked}\nReading 【{pronoun}】 as \"{noun}\""
        template: "{input} is {answer}."
        labels: [wrong, right]
  cmnli:
    size: 12241
    description: Inference on sentence pairs translated from English
    classes: [entailment, neutral, contradiction]
    unlabelled: "-"
    probe_replaces: [sentence1, sentence2]
    length_normalised: false
    formats:
      default:
        input: "前提：{sentence1}\n假设：{sentence2}"
        template: "{input}\n根据前提，这个假设是{answer}的。"
        labels: [正确, 未知, 错误]
      zh-2:
        input: "已知“{sentence1}”，那么“{sentence2}”"
        template: "{input}成立吗？\n答：{answer}"
        labels: [一定, 也许, 不会]
      en:
        input: "Premise: {sentence1}\nHypothesis: {sentence2}"
        template: "{input}\nDoes the hypothesis follow? {answer}"
        labels: [Yes, Maybe, No]
      en-2:
        input: "Given \"{sentence1}\", the claim \"{sentence2}\""
        template: "{input} is {answer}."
        labels: [true, uncertain, false]
  ocnli:
    size: 2950
    released: 2020-10
    description: Inference on sentence pairs written in Chinese
    classes: [entailment, neutral, contradiction]
    unlabelled: "-"
    probe_replaces: [sentence1, sentence2]
    length_normalised: false
    formats:
      default:
        input: "前提：{sentence1}\n假设：{sentence2}"
        template: "{input}\n根据前提，这个假设是{answer}的。"
        labels: [正确, 未知, 错误]
      zh-2:
        input: "已知“{sentence1}”，那么“{sentence2}”"
        template: "{input}成立吗？\n答：{answer}"
        labels: [一定, 也许, 不会]
      en:
        input: "Premise: {sentence1}\nHypothesis: {sentence2}"
        template: "{input}\nDoes the hypothesis follow? {answer}"
        labels: [Yes, Maybe, No]
      en-2:
        input: "Given \"{sentence1}\", the claim \"{sentence2}\""
        template: "{input} is {answer}."
        labels: [true, uncertain, false]
  csl:
    size: 3000
    description: Whether all of a list of keywords are a paper's own
    classes: [0, 1]
    probe_replaces: [abst, keyword_list]
    length_normalised: false
    formats:
      default:
        input: "摘要：{abst}\n关键词：{keyword_list}"
        template: "{input}\n这些都是本文的关键词吗？\n答：{answer}"
        labels: [否, 是]
      zh-2:
        input: "{abst}\n用“{keyword_list}”"
        template: "{input}作这篇论文的关键词是{answer}的。"
        labels: [错误, 正确]
      en:
        input: "Abstract: {abst}\nKeywords: {keyword_list}"
        template: "{input}\nDo all these keywords belong to the paper? {answer}"
        labels: [No, Yes]
      en-2:
        input: "{abst}\nAs keywords for this paper, \"{keyword_list}\""
        template: "{input} are {answer}."
        labels: [wrong, right]
  cmrc2018:
    defaults: {overflow: truncate}
    size: 3219
    released: 2018
    description: Answers taken from Wikipedia passages in simplified Chinese
    reader: squad
    generation: {max_tokens: 64, match: normalised}
    probe_replaces: [passage, question]
    formats:
      default:
        input: "{passage}\n问题：{question}"
        template: "{input}\n答案：{answer}"
      zh-2:
        input: "{passage}\n请用上文中的原话回答：{question}"
        template: "{input}\n答：{answer}"
      en:
        input: "{passage}\nQuestion: {question}"
        template: "{input}\nAnswer: {answer}"
      en-2:
        input: "{passage}\nAnswer in the words of the text above: {question}"
        template: "{input}\nThe answer is: {answer}"
  drcd:
    defaults: {overflow: truncate}
    size: 3524
    released: 2018-06
    description: Answers taken from Wikipedia passages in traditional Chinese
    reader: squad
    generation: {max_tokens: 64, match: normalised}
    probe_replaces: [passage, question]
    formats:
      default:
        input: "{passage}\n问题：{question}"
        template: "{input}\n答案：{answer}"
      zh-2:
        input: "{passage}\n请用上文中的原话回答：{question}"
        template: "{input}\n答：{answer}"
      en:
        input: "{passage}\nQuestion: {question}"
        template: "{input}\nAnswer: {answer}"
      en-2:
        input: "{passage}\nAnswer in the words of the text above: {question}"
        template: "{input}\nThe answer is: {answer}"
  tnews:
    size: 10000
    description: Section of a news headline, of 15
    classes: [100, 101, 102, 103, 104, 106, 107, 108, 109, 110, 112, 113, 114, 115, 116]
    probe_replaces: input
    length_normalised: true
    formats:
      default:
        input: "{sentence}"
        template: "标题：{input}\n这是一条{answer}新闻。"
        labels: [故事, 文化, 娱乐, 体育, 财经, 房产, 汽车, 教育, 科技, 军事, 旅游, 国际, 股票, 农业,
          电竞]
      zh-2:
        template: "{input}\n所属栏目：{answer}"
      en:
        template: "Headline: {input}\nSection: {answer}"
        labels: [stories, culture, entertainment, sports, finance, housing, cars, education,
          technology, military, travel, world, stocks, agriculture, games]
      en-2:
        template: "{input}\nThis news is about {answer}."
        labels: [stories, culture, entertainment, sports, finance, housing, cars, education,
          technology, military, travel, world, stocks, agriculture, games]
  iflytek:
    size: 2599
    description: Category of an app's description, of 119
    answer: label_des
    classes: [打车, 地图导航, 免费WIFI, 租车, 同城服务, 快递物流, 婚庆, 家政, 公共交通, 政务, 社区服务,
      薅羊毛, 魔幻, 仙侠, 卡牌, 飞行空战, 射击游戏, 休闲益智, 动作类, 体育竞技, 棋牌中心,
      经营养成, 策略, MOBA, 辅助工具, 约会社交, 即时通讯, 工作社交, 论坛圈子, 婚恋社交,
      情侣社交, 社交工具, 生活社交, 微博博客, 新闻, 漫画, 小说, 技术, 教辅, 问答交流, 搞笑,
      杂志, 百科, 影视娱乐, 求职, 兼职, 视频, 短视频, 音乐, 直播, 电台, K歌, 成人, 中小学,
      职考, 公务员, 英语, 视频教育, 高等教育, 成人教育, 艺术, 语言(非英语), 旅游资讯, 综合预定,
      民航, 铁路, 酒店, 行程管理, 民宿短租, 出国, 工具, 亲子儿童, 母婴, 驾校, 违章, 汽车咨询,
      汽车交易, 日常养车, 行车辅助, 租房, 买房, 装修家居, 电子产品, 问诊挂号, 养生保健,
      医疗服务, 减肥瘦身, 美妆美业, 菜谱, 餐饮店, 体育咨讯, 运动健身, 支付, 保险, 股票, 借贷,
      理财, 彩票, 记账, 银行, 美颜, 影像剪辑, 摄影修图, 相机, 绘画, 二手, 电商, 团购, 外卖,
      电影票务, 社区超市, 购物咨询, 笔记, 办公, 日程管理, 女性, 经营, 收款, 其他]
    probe_replaces: input
    length_normalised: true
    formats:
      default:
        input: "{sentence}"
        template: "应用简介：{input}\n应用类别：{answer}"
      zh-2:
        template: "{input}\n这是一款{answer}类的应用。"
      en:
        template: "App description: {input}\nCategory: {answer}"
      en-2:
        template: "{input}\nThe app store lists this under {answer}."
  chid:
    defaults: {overflow: truncate}
    size: 23011
    released: 2019-06
    description: The idiom that fills a blank
    reader: chid
    options: candidates
    numbered_from: 0
    answer: answer
    probe_replaces: [before, after]
    length_normalised: true
    formats:
      default:
        input: "{before}"
        template: "{input}{answer}{after}"
      zh-2:
        input: "{before}（）{after}\n备选成语：{candidate_list}"
        template: "{input}\n括号里应填：{answer}"
      en:
        input: "{before}（）{after}"
        template: "{input}\nThe idiom that belongs in the brackets is: {answer}"
      en-2:
        input: "{before}（）{after}\nIdioms: {candidate_list}"
        template: "{input}\nWhich one fits the brackets? {answer}"
