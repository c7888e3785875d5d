"""Training a translator."""

from typing import Any

from .. import seq2seq
from .options import PAIRS, Commands, add_recipe, parts, trees

RUN = "--max-steps --device --resume --overwrite"


def declare(commands: Commands) -> None:
    add = commands.add(demo, RUN)
    add("--out", metavar="DIR", help="the model folder (default: minicnn-demo)")
    add("--preset", choices=("demo", "g2p"), help="g2p is far better and takes about 16 minutes")

    add = commands.add(train, f"--out {RUN} --encoding --columns --save-every")
    add("--train", required=True, **PAIRS)
    add("--valid", required=True, **PAIRS)
    add("--init", metavar="DIR", help="start from this model, with its shape and tokenisers")
    about = "values for the options below (default: iwslt; with --init, a gentler schedule)"
    add("--preset", choices=seq2seq.PRESETS, help=about)
    shapes = {"encoder_layers": layers, "decoder_layers": layers, "trees": trees}
    add_recipe(
        add, seq2seq.Recipe, out_embed_dim=int, len_penalty=float, attention=attention, **shapes
    )


def demo(**options: Any) -> None:
    """train a pronunciation model from scratch in about a minute, and try it"""
    from ..demo import demo

    demo(**options)


def train(**options: Any) -> None:
    """train a ConvS2S on pairs of sentences"""
    seq2seq.train(**options)


def layers(text: str) -> tuple[tuple[int, int], ...]:
    """ "2x256:3,512:1" is two layers of width 256 and kernel 3, then one of 512 and 1."""
    groups = [parts(r"(?:(\d{1,3})x)?(\d+):(\d+)", group, "4x256:3") for group in text.split(",")]
    return sum((((int(width), int(k)),) * int(count or 1) for count, width, k in groups), ())


def attention(text: str) -> tuple[bool, ...]:
    return tuple(parts("([01])", flag, "1,0,1") == ("1",) for flag in text.split(","))
