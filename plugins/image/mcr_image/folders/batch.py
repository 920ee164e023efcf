"""The input files of one run. A bad one is named and set aside, and the others go on."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from typer import echo

from mcr_core import MCRError, listed as some_of
from mcr_image.folders.parts import Found, survey
from mcr_image.inputs.collection import Collection, Loaded, listed
from mcr_image.inputs.files import is_path
from mcr_image.inputs.masks import Marked, match_files
from mcr_image.inputs.regions import check_description


class Batch:
    def __init__(
        self,
        source: Path,
        output: Path,
        whole: Path | None,
        gaps: Path | str | None,
        marked: bool = False,
        invert: bool = False,
        margin: int = 0,
        progress: bool = True,
    ) -> None:
        self.source, self._invert, self._margin, self.progress = source, invert, margin, progress
        self.root = source if source.is_dir() else source.parent
        self.settings = gaps, marked, invert, margin
        mask_path = gaps if is_path(gaps) else None
        if mask_path and not mask_path.exists():
            raise MCRError(f"There is no file {mask_path}. Check the path.")
        if isinstance(gaps, str):
            check_description(gaps)
        outputs = [output, output.resolve().parent / f"{output.resolve().name}.unfinished"]
        self._images = listed(source, mask_path, filter(None, [*outputs, whole]))
        self._whole = listed(whole, mask_path, [*outputs, source]) if whole else []
        masks: list[Any] = [gaps] * len(self._images)
        if mask_path and mask_path.is_dir():
            masks = match_files(self._images, mask_path)
        self.inputs = [*self._images, *self._whole, *(m for m in masks if is_path(m))]
        #: Those that were named, and their subfolders that hold inputs.
        self.folders = {path for path in (source, whole, mask_path) if path and path.is_dir()}
        parents = {path.parent for path in self.inputs}
        self.folders |= {path for path in parents if self.folders.intersection(path.parents)}
        masks = [Marked(mask) if marked and mask else mask for mask in masks]
        self._masks = dict(zip(self._images, masks, strict=True))
        self.found: dict[Path, Found] = {}
        self._failed: dict[Path, str] = {}
        self._lone: Collection | None = None

    @property
    def images(self) -> list[Path]:
        """Those to fill that have not failed."""
        return [path for path in self._images if path not in self._failed]

    @property
    def whole(self) -> list[Path]:
        return [path for path in self._whole if path not in self._failed]

    def collection(self, paths: list[Path]) -> Collection:
        if not paths:
            self.check_finished()
        masks = list(map(self._masks.get, paths))
        return self._lone or Collection(paths, masks, self._invert, self._margin)

    def survey(self) -> None:
        if len(paths := self._images + self._whole) == 1:  # so that a lone photo is decoded once
            self._lone = Collection([Loaded(self.collection(paths).pages(0))])
        for path, found in zip(paths, survey(self.collection(paths), self.progress), strict=True):
            if isinstance(found, str):
                self.fail(path, found)
            else:
                self.found[path] = found
        if not self.images:
            self.check_finished()

    def keep_usual_channels(self) -> None:
        """A set is learned in one colour space, in which grey fits too."""
        counts = Counter(found.channels for found in self.found.values() if found.channels > 1)
        for usual, _ in counts.most_common(1):
            for path in (p for p, found in self.found.items() if found.channels not in (1, usual)):
                count = self.found[path].channels
                self.fail(path, f"{path} has {count} channels, and most have {usual}. Convert it.")

    def fail(self, path: Path, cause: str) -> None:
        self._failed[path] = cause if str(path) in cause else f"{path}: {cause}"

    @contextmanager
    def guard(self, path: Path) -> Iterator[None]:
        try:
            yield
        except (MCRError, OSError) as error:
            self.fail(path, str(error))

    def check_finished(self) -> None:
        """End with a line for each file that failed, and so with a status of 1."""
        if not self._failed:
            return
        *others, last = dict.fromkeys(self._failed.values())
        if len(self._images) + len(self._whole) > 1:
            others, last = [*others, last], f"Left out: {some_of(self._failed)}."
        for message in others:
            echo(f"Error: {message}", err=True)
        raise MCRError(last)
