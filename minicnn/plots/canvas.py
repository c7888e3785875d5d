"""The figure that all plots are drawn on."""

import io

from matplotlib.figure import Figure


class Canvas(Figure):
    """Needs no pyplot and no display, and shows itself in a notebook."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__(figsize=(width, height), dpi=120, layout="compressed")

    def _repr_png_(self) -> bytes:
        self.savefig(image := io.BytesIO(), format="png")
        return image.getvalue()
