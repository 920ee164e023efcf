"""The shape that convolutions need."""

from mcr_core import Layout, MCRError

#: For the contract checks: two channels, and sides that are unequal, one of them odd.
EXAMPLE_SHAPE = (2, 7, 6)


def image_shape(layout: Layout, network: object) -> tuple[int, int, int]:
    """The channels, height and width of the rows. Any other layout is refused."""
    if len(layout.shape) != 3:
        raise MCRError(
            f"{type(network).__name__} takes images of shape (channels, height, width), not rows "
            f"of shape {layout.shape}. For tables, choose 'mlp'."
        )
    channels, height, width = layout.shape
    return channels, height, width
