"""The colours of MCR's figures."""

from typing import Any

from matplotlib.colors import LinearSegmentedColormap

__all__ = ["BLUE", "GREY", "ORANGE", "PLAIN", "SHADES"]

BLUE = "#1f6fb2"
ORANGE = "#d9640d"
GREY = "#c5cbd3"
PALE = "#f1f3f5"
SHADES = LinearSegmentedColormap.from_list("shades", ["#c6dcef", BLUE]).with_extremes(under=PALE)
#: For users' text, in which a dollar sign must not start a formula.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
