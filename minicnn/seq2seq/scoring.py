"""How close translations are to references."""

import itertools
import re
import statistics
from collections.abc import Sequence

from ..text import clean

BLEU_TOKENIZERS = "13a", "none", "intl", "char", "zh", "ja-mecab", "ko-mecab"
HAN = re.compile("[\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af]")
# The other scripts that leave no spaces: Thai, Lao, Tibetan, Burmese, Khmer and Japanese kana.
UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\uff66-\uff9f]")


class Scores(dict[str, float]):
    """`bleu`, `chrf` and `exact_match`, each out of 100."""

    signature: str  # sacrebleu's record of how BLEU was computed


def score(
    translations: Sequence[str],
    references: Sequence[str | Sequence[str]],
    tokenize: str | None = None,
) -> Scores:
    """BLEU and chrF by sacrebleu, and the share of lines that equal one of their references.

    `tokenize` names how BLEU splits words. By default the references' script decides.
    """
    from sacrebleu.metrics import BLEU, CHRF

    if not references or len(translations) != len(references):
        raise ValueError(f"cannot score {len(translations)} lines by {len(references)} references")
    found = list(map(clean, translations))
    right = [list(map(clean, [one] if isinstance(one, str) else one)) for one in references]
    streams = list(itertools.zip_longest(*right))
    try:
        bleu = BLEU(tokenize=tokenize or _tokenizer("".join(streams[0])), force=True)
    except RuntimeError:
        extra = f"sacrebleu[{str(tokenize)[:2]}]"
        raise ValueError(f'the tokeniser {tokenize} needs pip install "{extra}"') from None
    # Output without a single 4-gram would score 0, however right it is.
    bleu.effective_order = statistics.median(len(bleu.tokenizer(a).split()) for a in streams[0]) < 4
    scores = Scores(
        bleu=bleu.corpus_score(found, streams).score,
        chrf=CHRF().corpus_score(found, streams).score,
        exact_match=100 * sum(line in lines for line, lines in zip(found, right)) / len(found),
    )
    scores.signature = str(bleu.get_signature())
    return scores


def _tokenizer(text: str) -> str:
    han, others = len(HAN.findall(text)), len(UNSPACED.findall(text))
    if han + others <= 0.1 * len(text):
        return "13a"
    return "zh" if others < 0.1 * han else "char"
