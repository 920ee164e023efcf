"""The files that one run of `mcr inpaint` reads and writes."""

from pathlib import Path
from typing import Any

import numpy as np
from typer import echo

from mcr_core import MCRError, atomic_path, check_outputs, checkpoints, load
from mcr_image.inpainter import Inpainter
from mcr_image.inputs import files
from mcr_image.inputs.collection import Collection, Picture, listed
from mcr_image.inputs.masks import match_files
from mcr_image.sheet import arranged, thumbnails

SHEET_NAME, SHEET_IMAGES, SHEET_DRAWS, SHEET_SIDE = "contact-sheet.png", 8, 3, 192


class Job:
    def __init__(
        self,
        source: Path,
        output: Path,
        masks: Path | str | None,
        invert: bool,
        whole: Path | None,
        draws: int,
        save: Path | None,
    ) -> None:
        self.output, self.sheet, self.draws, self.save = output, output / SHEET_NAME, draws, save
        mask_path = masks if isinstance(masks, Path) else None
        images = listed(source, mask_path, filter(None, [output, whole]))
        others = listed(whole, mask_path, [output, source]) if whole else []
        self.masks: list[Any] = [masks] * len(images)
        if mask_path and mask_path.is_dir():
            self.masks = match_files(images, mask_path)
        self.collection = Collection(images, self.masks, invert)
        self.training = Collection(images + others, self.masks + [None] * len(others), invert)
        root = source if source.is_dir() else source.parent
        endings = [".png", *(f".draw-{number}.png" for number in range(1, draws + 1))]
        stems = {image: output / image.relative_to(root).with_suffix("") for image in images}
        self.targets = {i: [Path(f"{stem}{end}") for end in endings] for i, stem in stems.items()}
        if not (save or any(picture.missing.any() for picture in self.collection)):
            raise MCRError(
                f"Found no gap in {source}. Give --masks or --gap, or make the gaps transparent."
            )
        self._prepare_output([*images, *others, *(m for m in self.masks if isinstance(m, Path))])

    def fit(self, settings: dict[str, Any], folder: Path | None, seed: int) -> Inpainter:
        echo(f"Learning from {_images(self.training)}...", err=True)
        with checkpoints(folder):
            model = Inpainter(**settings, random_state=seed).fit(self.training)
        if self.save:
            model.save(self.save)
        return model

    def load(self, path: Path) -> Inpainter:
        if not isinstance(model := load(path), Inpainter):
            raise MCRError(f"{path} is no model of images. Make one with `mcr inpaint --save`.")
        echo("The errors below are from the model's fit, and hold for gaps like those.")
        return model

    def write(self, model: Inpainter, seed: int) -> None:
        """Write every image and the contact sheet, and say so."""
        draws = np.random.default_rng(seed).spawn(self.draws)
        labels = ["best guess", *(f"draw {n + 1}" for n in range(min(len(draws), SHEET_DRAWS)))]
        gapped, columns = 0, []
        completed = model.blend_.complete(self.collection, True, draws)
        for (picture, versions), mask, targets in zip(
            completed, self.masks, self.targets.values(), strict=True
        ):
            has_gaps = bool(picture.missing.any())
            gapped += has_gaps
            for pixels, target in zip(versions, targets if has_gaps else targets[:1], strict=False):
                files.write(_with_pixels(picture, pixels, mask is None), target)
            if has_gaps and gapped <= SHEET_IMAGES:
                columns.append(thumbnails(picture, versions[: len(labels)], SHEET_SIDE))
        echo(model.summary())
        echo(f"Wrote {_images(self.collection)} to {self.output}; {gapped:,} had gaps.")
        if columns:
            with atomic_path(self.sheet) as scratch:
                arranged(columns, labels, SHEET_SIDE).save(scratch)
            echo(f"Contact sheet: {self.sheet}")

    def _prepare_output(self, inputs: list[Path]) -> None:
        if self.output.is_file() or self.output.suffix.lower() in files.SUFFIXES:
            raise MCRError(f"The output {self.output} must be a folder, not a file. Name a folder.")
        taken, owners = {path.resolve() for path in inputs}, dict[str, Any]()
        for image, targets in (*self.targets.items(), ("the contact sheet", [self.sheet])):
            for target in targets:
                if target.resolve() in taken:
                    raise MCRError(f"The output would overwrite {target}. Choose another folder.")
                if (owner := owners.setdefault(str(target).casefold(), image)) != image:
                    raise MCRError(f"Both {image} and {owner} would be {target}. Rename one.")
        self.output.mkdir(parents=True, exist_ok=True)
        written = (target for targets in self.targets.values() for target in targets)
        check_outputs([self.save], [*inputs, *written, self.sheet])


def _images(collection: Collection) -> str:
    return f"{len(collection):,} image{'s' * (len(collection) != 1)}"


def _with_pixels(picture: Picture, pixels: np.ndarray, alpha_was_mask: bool) -> files.Decoded:
    """Alpha is kept, but opaque over the fills. If it only marked the gaps, it is dropped."""
    alpha = picture.source.alpha
    if alpha is not None and picture.missing.any():
        opaque = np.iinfo(alpha.dtype).max
        filled = picture.missing.all(axis=2, keepdims=True)
        alpha = np.where(filled, opaque, alpha)
        alpha = None if alpha_was_mask and (alpha == opaque).all() else alpha
    return files.Decoded(pixels, alpha, picture.source.profile)
