name: finished-prompts
type: mul
path: glm-data
