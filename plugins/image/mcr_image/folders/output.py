"""The folder that filled images go to: each one's name and format, and who writes it."""

import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from mcr_core import MCRError, check_new_folder, location, map_parts, resumable_folder
from mcr_image.folders.batch import Batch
from mcr_image.folders.filler import Filler, Outcome, Part
from mcr_image.folders.parts import split
from mcr_image.inputs.files import SUFFIXES, is_path, relative
from mcr_image.inputs.masks import as_path
from mcr_image.outputs import files

SHEET_NAME = "contact-sheet.png"


def check_is_folder(output: Path) -> None:
    if output.is_file() or output.suffix.lower() in SUFFIXES:
        raise MCRError(f"The output {output} must be a folder, not a file. Name a folder.")


def result_test(batch: Batch, report: Path | None) -> Callable[[str], bool]:
    """Whether a name within the output is one that a run on these images could have written."""
    stems = {_stem(path, batch) for path in batch.images}
    extras = {SHEET_NAME, report.name} if report else {SHEET_NAME}

    def is_result(name: str) -> bool:
        stem, suffix = posixpath.splitext(name)
        is_filled = stem in stems or re.sub(r"\.draw-[0-9]+$", "", stem) in stems
        return name in extras or (is_filled and suffix in SUFFIXES)

    return is_result


def _stem(path: Path, batch: Batch) -> str:
    return relative(path, batch.root).with_suffix("").as_posix()


class Output:
    """One that `resumes` must be new, and appears whole. Any other is written in place."""

    def __init__(
        self, batch: Batch, folder: Path, keep_jpeg: bool, draws: int, resumes: bool
    ) -> None:
        self.batch, self.folder, self.resumes = batch, folder, resumes
        batch.survey()
        self.formats = {
            path: files.output_format(
                batch.found[path].format, batch.found[path].channels, keep_jpeg
            )
            for path in batch.images
        }
        self.targets = {path: self._targets(path, draws) for path in batch.images}
        self._check_names()

    def write(self, filler: Filler, shown: int = 0) -> Iterator[tuple[Path, Outcome]]:
        """Yield each file that is written. The first `shown` with gaps come with an exhibit."""
        batch, parts, paths = self.batch, self._parts(shown), self.batch.images
        place: Any = nullcontext()
        if self.resumes:
            settings = _identity(filler), batch.settings, shown, list(self.formats.values())
            place = resumable_folder(self.folder, dict.fromkeys(batch.inputs), settings)
        with place as work:
            folder = work / self.folder.resolve().name if work else self.folder
            call = partial(filler, folder, self.resumes, batch.progress and len(parts) == 1)
            description = "Filling" if batch.progress and len(parts) > 1 else None
            outcomes = (o for own in map_parts(call, parts, description, work) for o in own)
            for path, outcome in zip(paths, map(Outcome._make, outcomes), strict=True):
                if outcome.failure:
                    batch.fail(path, outcome.failure)
                else:
                    yield path, outcome

    def _parts(self, shown: int) -> list[Part]:
        paths, found = self.batch.images, self.batch.found
        first = set(islice((path for path in paths if found[path].holes), shown))
        parts = []
        for number, run in enumerate(split(len(paths), max(found[p].pixels for p in paths))):
            own = paths[run.start : run.stop]
            formats, targets = [self.formats[p] for p in own], [self.targets[p] for p in own]
            images = self.batch.collection(own)
            parts.append(Part(number, images, formats, targets, [p in first for p in own]))
        return parts

    def _targets(self, path: Path, draws: int) -> list[str]:
        stem = _stem(path, self.batch)
        endings = ["", *(f".draw-{number}" for number in range(1, draws + 1))]
        suffix = files.suffix(path, self.formats[path])
        return [f"{stem}{ending}{suffix}" for ending in endings]

    def _check_names(self) -> None:
        owners = dict[str, Any]()
        for image, names in (*self.targets.items(), ("the contact sheet", [SHEET_NAME])):
            for name in names:
                if (owner := owners.setdefault(name.casefold(), image)) != image:
                    raise MCRError(
                        f"Both {image} and {owner} would be {self.folder / name}. Rename one."
                    )


def fill_folder(filler: Filler, images: Any, masks: Any, output: Any) -> list[list[Path]]:
    """For Python: the paths of the best guesses, and then those of each draw."""
    gaps, folder = as_path(masks), location(output)
    if not all(
        isinstance(each, str) or is_path(each) for each in (images, "" if gaps is None else gaps)
    ):
        raise MCRError(
            "With an output, images must be a folder, and masks a path or a description of the "
            "gaps. Leave output out to get arrays."
        )
    check_is_folder(folder)
    check_new_folder(folder)
    batch = Batch(location(images), folder, None, gaps, progress=filler.model.progress)
    result = Output(batch, folder, False, filler.draws, resumes=True)
    written = [path for path, _ in result.write(filler)]
    batch.check_finished()
    # An image without gaps is its own draw.
    return [
        [folder / result.targets[path][index * bool(batch.found[path].holes)] for path in written]
        for index in range(1 + filler.draws)
    ]


def _identity(filler: Filler) -> Any:
    """A fit is told by its seed and by its held-out error, to the last digit."""
    model = filler.model
    fit = hasattr(model, "blend_") and (model.seed_, model.report_.error, model.report_.weights)
    return replace(filler, model=fit or model.get_params())
