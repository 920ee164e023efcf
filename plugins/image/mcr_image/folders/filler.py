"""Fill one part of a folder and write its files: the work that a worker is given."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from sklearn.base import clone

from mcr_core import MCRError
from mcr_image.completed import Completed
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
        outcomes, pictures = [Outcome()] * len(part.images), dict[int, Picture]()
        tolerated = MCRError if scratch else (MCRError, OSError)

        @contextmanager
        def guard(index: int) -> Iterator[None]:
            try:
                yield
            except tolerated as error:
                outcomes[index] = Outcome(failure=str(error))

        def write(index: int, completed: Completed, note: str = "") -> None:
            picture, versions, error = completed
            for pixels, target in zip(versions, part.targets[index], strict=False):
                files.write(picture, pixels, part.formats[index], folder / target, not scratch)
            shown = exhibit(picture, versions, self.with_page) if part.shown[index] else None
            outcomes[index] = Outcome(error, note, shown)

        for index in range(len(part.images)):
            with guard(index):
                if not (picture := part.images[index]).holes.any():
                    write(index, Completed(picture, [picture.pixels], 0.0))
                elif hasattr(self.model, "blend_"):
                    self.model.blend_.check(picture)
                    pictures[index] = picture
                else:
                    write(index, *self._repaired(picture, progress))
        if pictures:
            images = Collection([*pictures.values()])
            draws = streams(self.seed, part.number, self.draws)
            filled = self.model.blend_.complete(images, progress, draws, errors=self.errors)
            for index, completed in zip(pictures, filled, strict=True):
                with guard(index):
                    write(index, completed)
        return outcomes

    def _repaired(self, picture: Picture, progress: bool) -> tuple[Completed, str]:
        photo, model = Collection([picture]), clone(self.model).set_params(progress=progress)
        report = model._fit(photo, None, True).report_
        blend = ", ".join(
            f"{name} {share:.0%}" for name, share in report.weights.items() if share >= 0.005
        )
        note = f"Texture {report.similarity:.2f} of 1; {blend}."
        if (sharpest := max(report.similarities.values())) > report.similarity + CLEARLY_SHARPER:
            note += f" With --style natural, {sharpest:.2f}."
        note += " That is rough: no test hole as deep as the real ones fits." * report.shallow
        draws = streams(self.seed, 0, self.draws)
        [completed] = model.blend_.complete(photo, progress, draws, errors=True)
        return completed, note
