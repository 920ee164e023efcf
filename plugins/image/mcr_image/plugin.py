"""What this plugin offers."""

from collections.abc import Iterator

from mcr_core import Record, hookimpl

MCR_API_VERSION = 1

COMPONENTS = {
    "predictor": [
        ("unet", "networks.unet:UNet", "A small U-Net given an image and its mask"),
        ("conv-autoencoder", "networks.paper:ConvAutoencoder", "The paper's network for images"),
    ],
    "critic": [("conv", "networks.paper:ConvCritic", "The paper's critic for images")],
    "imputer": [("inpainter", "saved:Inpainter", "Images of any size, grey or colour")],
    "command": [
        ("inpaint", "cli.command:inpaint", "Repair photos, or fill the gaps of a set of images.")
    ],
}


@hookimpl
def mcr_components() -> Iterator[Record]:
    for kind, components in COMPONENTS.items():
        for name, target, summary in components:
            yield Record(kind, name, f"mcr_image.{target}", summary)
