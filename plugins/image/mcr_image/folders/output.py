"""The folder that filled images go to, with each one's name and format."""

import posixpath
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice
from os import PathLike
from pathlib import Path

from mcr_core import MCRError, Runner, check_new_folder, location
from mcr_image.folders.batch import InputFiles
from mcr_image.folders.filler import FileOutcome, FilePart, Filler, PartWriter
from mcr_image.folders.parts import split
from mcr_image.inputs.collection import Collection
from mcr_image.inputs.files import SUFFIXES, is_path, relative
from mcr_image.inputs.masks import as_path
from mcr_image.outputs.files import output_format, suffix

SHEET_NAME = "contact-sheet.png"


class OutputFolder:
    """The results for some input files. Call `plan` before `write`."""

    def __init__(self, files: InputFiles, path: Path, keep_jpeg: bool, draws: int) -> None:
        self.files = files
        self.path = path
        self.keep_jpeg = keep_jpeg
        self.draws = draws
        self.formats: dict[Path, str] = {}
        #: For each image, the names of its best guess and of its draws, within the folder.
        self.targets: dict[Path, list[str]] = {}

    @property
    def paths(self) -> list[Path]:
        """All that may be written."""
        return [self.path / name for name in chain(*self.targets.values(), [SHEET_NAME])]

    @property
    def settings(self) -> object:
        """What decides the results, apart from the model and the files' contents."""
        return self.files.settings, self.keep_jpeg, self.draws

    def plan(self) -> None:
        """Read every image once, choose its format and names, and refuse names that clash."""
        self.files.survey()
        endings = ["", *(f".draw-{number}" for number in range(1, self.draws + 1))]
        owners: dict[str, Path | str] = {SHEET_NAME: "the contact sheet"}
        for image in self.files.images:
            found = self.files.found[image]
            kind = output_format(found.format, found.channels, self.keep_jpeg)
            names = [f"{self._stem(image)}{ending}{suffix(image, kind)}" for ending in endings]
            self.formats[image] = kind
            self.targets[image] = names
            for name in names:
                owner = owners.setdefault(name.casefold(), image)
                if owner != image:
                    raise MCRError(
                        f"Both {image} and {owner} would be {self.path / name}. Rename one."
                    )

    def result_test(self, report: Path | None) -> Callable[[str], bool]:
        """A test of whether a run on these images could have written a name within the folder."""
        stems = {self._stem(image) for image in self.files.images}
        extras = {SHEET_NAME, report.name} if report else {SHEET_NAME}

        def is_result(name: str) -> bool:
            stem, ending = posixpath.splitext(name)
            is_filled = stem in stems or re.sub(r"\.draw-[0-9]+$", "", stem) in stems
            return name in extras or (is_filled and ending in SUFFIXES)

        return is_result

    def write(
        self, runner: Runner, filler: Filler, n_shown: int = 0, with_page: bool = False
    ) -> Iterator[tuple[Path, FileOutcome]]:
        """Yield each file that is written. The first `n_shown` with gaps come with an exhibit."""
        images = self.files.images
        parts = self._parts(n_shown)
        progress = self.files.progress
        writer = PartWriter(runner.folder or self.path, runner.folder is not None, with_page)
        results = runner.run(
            parts,
            read=FilePart._make,  # Its files are decoded as they are needed.
            fill=partial(filler.fill, progress=progress and len(parts) == 1),
            write=writer.write,
            description="Filling" if progress and len(parts) > 1 else None,
        )
        for image, fields in zip(images, chain.from_iterable(results), strict=True):
            outcome = FileOutcome(*fields)  # From a record, it is a plain list.
            if outcome.failure:
                self.files.fail(image, outcome.failure)
            else:
                yield image, outcome

    def _parts(self, n_shown: int) -> list[FilePart]:
        images = self.files.images
        found = self.files.found
        shown = set(islice((image for image in images if found[image].holes), n_shown))
        parts = []
        for run in split(len(images), max(found[image].pixels for image in images)):
            members = images[run.start : run.stop]
            part = FilePart(
                self.files.collection(members),
                formats=[self.formats[image] for image in members],
                targets=[self.targets[image] for image in members],
                shown=[image in shown for image in members],
            )
            parts.append(part)
        return parts

    def _stem(self, image: Path) -> str:
        return relative(image, self.files.root).with_suffix("").as_posix()


def check_is_folder(output: Path) -> None:
    if output.is_file() or output.suffix.lower() in SUFFIXES:
        raise MCRError(f"The output {output} must be a folder, not a file. Name a folder.")


def fill_folder(
    filler: Filler, images: object, masks: object, output: str | PathLike[str]
) -> tuple[Collection, list[list[Path]]]:
    """For Python: fill a new folder.

    Return the images that were read, and the paths of the best guesses and then of each draw.
    """
    gaps = as_path(masks)
    path = location(output)
    if not (isinstance(images, str) or is_path(images)) or not (
        gaps is None or isinstance(gaps, str) or is_path(gaps)
    ):
        raise MCRError(
            "With an output, images must be a folder, and masks a path or a description of the "
            "gaps. Leave output out to get arrays."
        )
    check_is_folder(path)
    check_new_folder(path)
    model = filler.model
    files = InputFiles(location(images), path, None, gaps, progress=model.progress)
    folder = OutputFolder(files, path, keep_jpeg=False, draws=filler.draws)
    folder.plan()
    # A fit is told by its seed and by its held-out error, to the last digit.
    fit = model.seed_, model.report_.error, model.report_.weights
    settings = fit, filler.draws, filler.seed, folder.settings
    with Runner.resuming(path, dict.fromkeys(files.inputs), settings) as runner:
        written = [image for image, _ in folder.write(runner, filler)]
    files.check_finished()

    def version(image: Path, index: int) -> Path:
        """An image without gaps is its own draw."""
        return path / folder.targets[image][index if files.found[image].holes else 0]

    paths = [[version(image, index) for image in written] for index in range(1 + filler.draws)]
    return files.collection(written), paths
