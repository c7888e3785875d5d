"""The demo: learn English pronunciation from spelling, and try it on words never seen."""

import time
from pathlib import Path
from typing import Any

from . import plots
from .seq2seq import Translator, train
from .text import File, Pair
from .text.datasets import Lexicon, cmudict
from .training import files

SHOWN = 12


def demo(out: File = "minicnn-demo", preset: str | None = None, **options: Any) -> float:
    """Train on CMUdict with the options of `train`. Returns the test word error rate in percent."""
    started, out = time.perf_counter(), Path(out)
    if preset is None and not (options.get("resume") and (out / files.CHECKPOINT).exists()):
        preset = "demo"  # a resumed run keeps its stored recipe
    training, validation, test = cmudict()
    print(f"Learning to pronounce English from {len(training):,} words of CMUdict.", flush=True)
    translator = train(as_pairs(training), as_pairs(validation), out, preset, **options)

    predictions, wer = word_error_rate(translator, test)
    examples = list(test)[len(test) // SHOWN // 2 :: len(test) // SHOWN]
    print(f"\n{'unseen word':16}{'prediction':32}dictionary")
    for word in examples:
        verdict = "same" if predictions[word] in test[word] else test[word][0]
        print(f"{word:15} {predictions[word]:31} {verdict}")
    print(f"\nWord error rate on {len(test):,} unseen words: {wer:.1f}%")

    plots.training_curves(out).savefig(out / "loss.png")
    picture = plots.attention(*translator.attention(max(examples, key=len)))
    picture.savefig(out / "attention.png")
    seconds = round(time.perf_counter() - started, 1)
    metrics = {"wer": wer, "words": len(test), "seconds": seconds}
    files.write_whole(out / "metrics.json", files.as_json(metrics))
    print(f"Done in {seconds:.0f} s. The model, loss.png and attention.png are in {out}.")
    print(f"Try your own words:  echo zorblat | minicnn translate {out}")
    return wer


def as_pairs(lexicon: Lexicon) -> list[Pair]:
    return [(word, phones) for word, listed in lexicon.items() for phones in listed]


def word_error_rate(translator: Translator, lexicon: Lexicon) -> tuple[dict[str, str], float]:
    """The predictions, and the percentage that match none of a word's pronunciations."""
    predictions = dict(zip(lexicon, translator.translate(lexicon, beam=3)))
    wrong = sum(predictions[word] not in listed for word, listed in lexicon.items())
    return predictions, 100 * wrong / len(lexicon)
