"""The colours of MCR's figures."""

from typing import Any

from matplotlib.colors import LinearSegmentedColormap

__all__ = ["BLUE", "GREY", "ORANGE", "PLAIN", "SHADES"]

BLUE, ORANGE, GREY, PALE = "#1f6fb2", "#d9640d", "#c5cbd3", "#f1f3f5"
SHADES = LinearSegmentedColormap.from_list("shades", ["#c6dcef", BLUE]).with_extremes(under=PALE)
#: For users' text, in which a dollar sign must not start a formula.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
