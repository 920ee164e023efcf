"""Fill one part of a folder and write its files: the work that a worker is given."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from mcr_core import MCRError, record_file
from mcr_image.completed import Completed, by_file, pooled_error
from mcr_image.folders.parts import streams
from mcr_image.inputs.collection import Collection, Picture
from mcr_image.outputs import files
from mcr_image.outputs.gallery import exhibit
from mcr_image.report import CLEARLY_SHARPER


class Part(NamedTuple):
    number: int
    images: Collection
    formats: list[str]
    targets: list[list[str]]  #: for each image, its best guess and its draws, within the output
    shown: list[bool]  #: in the gallery


class Outcome(NamedTuple):
    """Of one file. It is kept as JSON, for a second run."""

    error: float = 0.0
    note: str = ""
    exhibit: Any = None
    failure: str = ""


@dataclass(frozen=True)
class Filler:
    model: Any  #: an `Inpainter`. If it is not fitted, each photo gets a blend of its own.
    draws: int
    seed: int
    errors: bool = False
    with_page: bool = False

    def __call__(self, folder: Path, scratch: bool, progress: bool, part: Part) -> list[Outcome]:
        """A `scratch` folder is no result yet. There a failed write ends the run, to resume."""
        outcomes = [Outcome()] * len(part.images)
        waiting: dict[int, list[Picture]] = {}  # the pages of files that are filled together
        tolerated = MCRError if scratch else (MCRError, OSError)

        @contextmanager
        def guard(index: int) -> Iterator[None]:
            try:
                yield
            except tolerated as error:
                outcomes[index] = Outcome(failure=str(error))

        def write(index: int, pages: list[Completed], note: str = "") -> None:
            pictures = [page.picture for page in pages]
            versions = zip(*(page.versions for page in pages), strict=True)
            for filled, target in zip(versions, part.targets[index], strict=False):
                files.write(pictures, filled, part.formats[index], folder / target, not scratch)
                record_file(folder / target)
            shown = None
            if part.shown[index]:
                worst = max(pages, key=lambda page: np.count_nonzero(page.picture.holes))
                shown = exhibit(worst.picture, worst.versions, self.with_page)
            outcomes[index] = Outcome(pooled_error(pages), note, shown)

        for index in range(len(part.images)):
            with guard(index):
                pages = part.images.pages(index)
                gapped = [page for page in pages if page.holes.any()]
                if not gapped:
                    write(index, [Completed(page, [page.pixels], 0.0) for page in pages])
                elif hasattr(self.model, "blend_"):
                    for page in gapped:
                        self.model.blend_.check(page)
                    waiting[index] = pages
                else:
                    write(index, *self._repaired(pages, progress))
        if waiting:
            images = Collection([page for pages in waiting.values() for page in pages])
            draws = streams(self.seed, part.number, self.draws)
            filled = self.model.blend_.complete(images, progress, draws, errors=self.errors)
            for index, completed in zip(waiting, by_file(filled), strict=True):
                with guard(index):
                    write(index, completed)
        return outcomes

    def _repaired(self, pages: list[Picture], progress: bool) -> tuple[list[Completed], str]:
        """One blend serves all the pages of a file."""
        photo = Collection(pages)
        model = clone(self.model).set_params(progress=progress)
        report = model._fit(photo, None, True).report_
        for page in pages:
            model.blend_.check(page)
        blend = ", ".join(
            f"{name} {share:.0%}" for name, share in report.weights.items() if share >= 0.005
        )
        note = f"Texture {report.similarity:.2f} of 1; {blend}."
        if (sharpest := max(report.similarities.values())) > report.similarity + CLEARLY_SHARPER:
            note += f" With --style natural, {sharpest:.2f}."
        note += " That is rough: no test hole as deep as the real ones fits." * report.shallow
        draws = streams(self.seed, 0, self.draws)
        return list(model.blend_.complete(photo, progress, draws, errors=True)), note
