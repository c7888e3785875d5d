"""How close translations are to references."""

from collections.abc import Sequence

from ..text import clean


def score(
    translations: Sequence[str], references: Sequence[str], tokenize: str = "13a"
) -> dict[str, float]:
    """BLEU and chrF by sacrebleu, and the share of lines that are exactly right: all out of 100."""
    from sacrebleu.metrics import BLEU, CHRF

    if not references or len(translations) != len(references):
        raise ValueError(f"cannot score {len(translations)} lines by {len(references)} references")
    translations, references = list(map(clean, translations)), list(map(clean, references))
    return {
        "bleu": BLEU(tokenize=tokenize, force=True).corpus_score(translations, [references]).score,
        "chrf": CHRF().corpus_score(translations, [references]).score,
        "exact_match": 100 * sum(map(str.__eq__, translations, references)) / len(references),
    }
