"""German to English from raw text: python translate_raw_text.py data/multi30k/raw [STEPS]"""

import sys
from pathlib import Path

import minicnn as mc

folder, steps = Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else None
train, valid = (
    [folder / f"{part}.{side}.gz" for side in ("de", "en")] for part in ("train", "val")
)

# With resume=True, running this again goes on from where it stopped.
translator = mc.train(train, valid, "runs/de-en", "multi30k-short", max_steps=steps, resume=True)

sentence = "Ein kleiner Hund läuft über die grüne Wiese."
print(translator.translate([sentence])[0])
print(translator.evaluate(valid, beam=1))
mc.plots.attention(*translator.attention(sentence)).savefig("runs/de-en/attention.png")
