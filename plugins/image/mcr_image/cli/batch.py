"""The input files of one run. A bad one is named and set aside, and the others go on."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from typer import echo

from mcr_core import MCRError, listed as some_of, progress_bar
from mcr_image.inputs.collection import Collection, Picture, listed
from mcr_image.inputs.masks import Marked, match_files
from mcr_image.inputs.regions import check_description


class Found(NamedTuple):
    """What a first reading of a file shows."""

    format: str
    channels: int
    has_gaps: bool


class Batch:
    def __init__(
        self,
        source: Path,
        output: Path,
        whole: Path | None,
        gaps: Path | str | None,
        marked: bool,
        invert: bool,
        margin: int,
    ) -> None:
        self.source, self._invert, self._margin = source, invert, margin
        mask_path = gaps if isinstance(gaps, Path) else None
        if mask_path and not mask_path.exists():
            raise MCRError(f"There is no file {mask_path}. Check the path.")
        if isinstance(gaps, str):
            check_description(gaps)
        self._images = listed(source, mask_path, filter(None, [output, whole]))
        self._whole = listed(whole, mask_path, [output, source]) if whole else []
        masks: list[Any] = [gaps] * len(self._images)
        if mask_path and mask_path.is_dir():
            masks = match_files(self._images, mask_path)
        self.inputs = [*self._images, *self._whole, *(m for m in masks if isinstance(m, Path))]
        masks = [Marked(mask) if marked and mask else mask for mask in masks]
        self._masks = dict(zip(self._images, masks, strict=True))
        self.found: dict[Path, Found] = {}
        self._failed: dict[Path, str] = {}
        # So that a lone photo is decoded once.
        self._picture = lru_cache(1)(lambda path: self._of([path])[0])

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
        return Collection([self._picture(paths[0])]) if len(paths) == 1 else self._of(paths)

    def pictures(self, paths: list[Path]) -> Iterator[tuple[Path, Picture]]:
        """Those that can be read."""
        for path in paths:
            picture = None
            with self.guard(path):
                picture = self._picture(path)
            if picture:
                yield path, picture

    def survey(self) -> None:
        with progress_bar(len(paths := self._images + self._whole), True) as show:
            for done, (path, picture) in enumerate(self.pictures(paths)):
                show(done, "Reading")
                shape, has_gaps = picture.pixels.shape, bool(picture.holes.any())
                self.found[path] = Found(picture.source.format, shape[2], has_gaps)
        if not self.images:
            self.check_finished()

    def keep_usual_channels(self) -> None:
        """A set is learned in one colour space, in which grey fits too."""
        counts = Counter(found.channels for found in self.found.values() if found.channels > 1)
        for usual, _ in counts.most_common(1):
            for path in (p for p, found in self.found.items() if found.channels not in (1, usual)):
                with self.guard(path):
                    raise MCRError(f"{path} is CMYK among RGB images, or the reverse. Convert it.")

    @contextmanager
    def guard(self, path: Path) -> Iterator[None]:
        try:
            yield
        except (MCRError, OSError) as error:
            self._failed[path] = str(error) if str(path) in str(error) else f"{path}: {error}"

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

    def _of(self, paths: list[Path]) -> Collection:
        return Collection(paths, list(map(self._masks.get, paths)), self._invert, self._margin)
