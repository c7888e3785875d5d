"""Model folders from the files of other programs."""

from .options import Commands


def declare(commands: Commands) -> None:
    commands.add_group("convert", "make a model folder from another program's files", "ORIGIN")
    add = commands.add(convert_fairseq, "--out --overwrite")
    add("weights", metavar="WEIGHTS", help="a .safetensors state dict, or a .pt checkpoint")
    add("source_dictionary", metavar="SRC_DICT")
    add("target_dictionary", metavar="TGT_DICT")


def convert_fairseq(out: str, overwrite: bool = False, **paths: str) -> None:
    """a ConvS2S trained by fairseq"""
    from .. import interop

    interop.convert_fairseq(**paths).save(out, overwrite, inputs=paths.values())
