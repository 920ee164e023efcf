"""Fill one part of a folder and write its files: the work that a worker is given."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol, Self

import numpy as np
from sklearn.base import clone

from mcr_core import MCRError, Stack, record_file
from mcr_image.completion import Completed, Request, by_file, complete, pooled_error, view_of
from mcr_image.folders.parts import streams
from mcr_image.inputs.collection import Collection, Picture
from mcr_image.outputs import files
from mcr_image.outputs.gallery import Exhibit, exhibit
from mcr_image.photos.view import SHALLOW
from mcr_image.report import ImageReport


class PictureModel(Protocol):
    """What is needed here of an `Inpainter`, which itself imports this module."""

    progress: bool
    stack_: Stack
    report_: ImageReport
    seed_: int

    def _fit(self, collection: Collection, groups: np.ndarray | None, as_photos: bool) -> Self: ...


class FilePart(NamedTuple):
    """Some files that one worker fills."""

    images: Collection
    formats: list[str]
    targets: list[list[str]]  #: for each image, its best guess and its draws, within the output
    shown: list[bool]  #: in the gallery


class FilledFile(NamedTuple):
    """A file that is ready to be written, or the reason why it is not."""

    place: int  #: in its part
    pages: list[Completed]
    note: str = ""
    failure: Exception | None = None


class FileOutcome(NamedTuple):
    """What became of one file. It is kept as JSON, for a second run."""

    error: float = 0.0
    note: str = ""
    exhibit: Exhibit | None = None
    failure: str = ""


@dataclass(frozen=True)
class Filler:
    """Fills the files of a part. It is sent to each worker."""

    model: PictureModel  #: If it is not fitted, each photo gets a blend of its own.
    draws: int
    seed: int  #: of the draws
    errors: bool = False  #: whether to state the error of each file

    def fill(self, part: FilePart, number: int, progress: bool) -> Iterator[FilledFile]:
        """Yield each file as it is filled, so that it can be written before the next one is."""
        together: dict[int, list[Picture]] = {}  # the pages of the files that one model fills
        for place in range(len(part.images)):
            try:
                pages = part.images.pages(place)
                gapped = [page for page in pages if page.has_gaps]
                if not gapped:
                    yield FilledFile(place, [Completed(page, [page.pixels], 0.0) for page in pages])
                elif hasattr(self.model, "stack_"):
                    for page in gapped:
                        view_of(self.model.stack_).check(page)
                    together[place] = pages
                else:
                    yield FilledFile(place, *self._repaired(pages, progress))
            except (MCRError, OSError) as error:
                yield FilledFile(place, [], failure=error)
        if together:
            images = Collection([page for pages in together.values() for page in pages])
            request = Request(streams(self.seed, number, self.draws), errors=self.errors)
            filled = complete(self.model.stack_, images, request, progress)
            for place, completed in zip(together, by_file(filled), strict=True):
                yield FilledFile(place, completed, max(page.doubt for page in completed))

    def _repaired(self, pages: list[Picture], progress: bool) -> tuple[list[Completed], str]:
        """A photo's pages, which one blend of its own fills, and a note on that blend."""
        photo = Collection(pages)
        model = clone(self.model).set_params(progress=progress)
        report = model._fit(photo, None, True).report_
        for page in pages:
            view_of(model.stack_).check(page)
        request = Request(streams(self.seed, 0, self.draws), errors=True, just_tested=True)
        return list(complete(model.stack_, photo, request, progress)), _note(report)


def _note(report: ImageReport) -> str:
    """What follows a photo's error: whether that is rough, its blend and its texture."""
    sentences = []
    if report.shallow:
        sentences.append(SHALLOW)
    shares = [f"{name} {share:.0%}" for name, share in report.weights.items() if share >= 0.005]
    sentences.append(f"Blend: {', '.join(shares)}.")
    sentences.append(f"Texture: {report.similarity:.2f}, where a blur is 0 and the truth is 1.")
    if report.could_be_sharper:
        sentences.append(
            f"With --style natural it would be {max(report.similarities.values()):.2f}."
        )
    return " ".join(sentences)


@dataclass(frozen=True)
class PartWriter:
    """Writes the filled files of a part into a folder."""

    folder: Path
    #: If so the folder is no result yet, and an error of the system ends the run, to be resumed.
    resumes: bool
    with_page: bool  #: whether exhibits have views for the report

    def write(self, part: FilePart, filled: Iterable[FilledFile]) -> list[FileOutcome]:
        outcomes = [FileOutcome()] * len(part.images)
        for file in filled:
            try:
                outcomes[file.place] = self._write_file(part, file)
            except (MCRError, OSError) as error:
                if self.resumes and not isinstance(error, MCRError):
                    raise
                outcomes[file.place] = FileOutcome(failure=str(error))
        return outcomes

    def _write_file(self, part: FilePart, file: FilledFile) -> FileOutcome:
        if file.failure:
            raise file.failure
        pictures = [page.picture for page in file.pages]
        versions = zip(*(page.versions for page in file.pages), strict=True)
        # An image without gaps has only one version, and so gets no draws.
        for pixels, name in zip(versions, part.targets[file.place], strict=False):
            path = self.folder / name
            files.write(pictures, pixels, part.formats[file.place], path, atomic=not self.resumes)
            record_file(path)
        shown = None
        if part.shown[file.place]:
            worst = max(file.pages, key=lambda page: np.count_nonzero(page.picture.holes))
            shown = exhibit(worst.picture, worst.versions, self.with_page)
        return FileOutcome(pooled_error(file.pages), file.note, shown)
