"""The figure that all plots are drawn on."""

import io

from matplotlib.figure import Figure
from matplotlib.patches import Patch


class Canvas(Figure):
    """Needs no pyplot and no display, and shows itself in a notebook."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__(figsize=(width, height), dpi=120, layout="compressed")

    def key(self, colours: dict[str, str]) -> None:
        """A legend below the picture: what each colour means."""
        patches = [Patch(fc=colour, ec="gray", label=label) for label, colour in colours.items()]
        self.legend(handles=patches, loc="outside lower center", ncols=3, frameon=False, fontsize=9)

    def _repr_png_(self) -> bytes:
        self.savefig(image := io.BytesIO(), format="png")
        return image.getvalue()
