"""What this plugin offers."""

from collections.abc import Iterator

from mcr_core import Record, hookimpl

MCR_API_VERSION = 1
MCR_STORED = {
    "mcr_image.inputs.scale": ["image-scale"],
    "mcr_image.photos.view": ["photo-view"],
    "mcr_image.report": ["image-report", "image-shift"],
    "mcr_image.sets.hot_deck": ["image-donors"],
    "mcr_image.sets.probes": ["image-probe-bias"],
    "mcr_image.sets.reference": ["image-appearance"],
    "mcr_image.sets.view": ["image-view"],
}
MCR_MIGRATIONS = {
    "image:inpainter": "mcr_image.migrations:inpainter",
    "image-donors": "mcr_image.migrations:hot_deck",
    "photo-report": "mcr_image.migrations:photo_report",
    "image-blend": None,
    "image-gaussian-field": None,
    "image-imputer": None,
    "image-interpolation": None,
    "image-kernel-ridge": None,
    "image-mean": None,
    "image-network": None,
    "image-photo-filler": None,
    "photo-blend": None,
}

COMPONENTS = {
    "predictor": [
        ("unet", "networks.unet:UNet", "A small U-Net given an image and its mask"),
        ("conv-autoencoder", "networks.paper:ConvAutoencoder", "The paper's network for images"),
    ],
    "critic": [("conv", "networks.paper:ConvCritic", "The paper's critic for images")],
    "imputer": [
        ("inpainter", "inpainter:Inpainter", "Images of any size, grey or colour"),
        ("diffusion", "photos.imputers:DiffusionImputer", "Continues a photo's edges smoothly"),
        ("patches", "photos.imputers:PatchImputer", "Copies a photo's texture into its holes"),
        ("image-mean", "imputers.simple:MeanImageImputer", "The mean image of a set"),
        ("image-interpolation", "imputers.simple:PyramidImputer", "Spreads the visible pixels"),
        ("gaussian-field", "imputers.field:GaussianFieldImputer", "Linear, for any gap in images"),
        ("image-kernel-ridge", "imputers.kernel:ImageKernelImputer", "For a gap that images share"),
        ("image-network", "imputers.network:ImageNetworkImputer", "A network for a set of images"),
        ("image-rows", "imputers.adapters:RowAdapter", "Runs an imputer of tables on images"),
        ("image-windows", "imputers.adapters:PhotoAdapter", "Runs an imputer of photos on a set"),
    ],
    "command": [
        ("inpaint", "cli.command:inpaint", "Repair photos, or fill the gaps of a set of images.")
    ],
}


@hookimpl
def mcr_components() -> Iterator[Record]:
    for kind, components in COMPONENTS.items():
        for name, target, summary in components:
            yield Record(kind, name, f"mcr_image.{target}", summary)
