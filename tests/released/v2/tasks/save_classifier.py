"""Saves a classifier whose classes are numbers, and what it predicts."""

import json
from pathlib import Path

import experiments

texts = [f"film {number * 37 % 100}" for number in range(24)]
classifier = experiments.Classifier(
    model="converted", shots=2, method="hidden", labels={3: "sad", 7: "glad"}, max_error=0.5
)
classifier.fit(texts, [3, 7] * 12).save("calibrations/classifier.json")
new = ["play 0", "play 53", "play 6", "play 59"]
found = {
    "texts": new,
    "labels": classifier.predict(new).tolist(),
    "probabilities": classifier.predict_proba(new).tolist(),
    "accepted": classifier.accepted(new).tolist(),
}
Path("calibrations/classifier-predictions.json").write_text(json.dumps(found) + "\n")
