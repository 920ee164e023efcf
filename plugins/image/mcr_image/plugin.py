"""What this plugin offers."""

from collections.abc import Iterator

from mcr_core import Record, hookimpl

MCR_API_VERSION = 1
MCR_STORED = {
    "mcr_image.fillers.adapter": ["image-imputer"],
    "mcr_image.fillers.field": ["image-gaussian-field"],
    "mcr_image.fillers.kernel": ["image-kernel-ridge"],
    "mcr_image.fillers.network": ["image-network"],
    "mcr_image.fillers.photo": ["image-photo-filler"],
    "mcr_image.fillers.simple": ["image-mean", "image-interpolation"],
    "mcr_image.inputs.scale": ["image-scale"],
    "mcr_image.photos.model": ["photo-blend"],
    "mcr_image.report": ["image-report", "photo-report"],
    "mcr_image.stacking.model": ["image-blend"],
    "mcr_image.uncertainty.hot_deck": ["image-donors"],
}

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
