"""The input files of one run. A bad one is named and set aside, and the others go on."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from typer import echo

from mcr_core import MCRError, listed
from mcr_image.folders.parts import Found, survey
from mcr_image.inputs.collection import Collection, LoadedFile, images_in
from mcr_image.inputs.files import is_path
from mcr_image.inputs.masks import Marked, match_files
from mcr_image.inputs.regions import check_description


class InputFiles:
    """The images to fill, those in `whole` to learn from, and the masks that `gaps` names.

    Nothing is read until `survey`. Files within the `output` are passed over.
    """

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
        self.source = source
        self.progress = progress
        self._invert = invert
        self._margin = margin
        self.root = source if source.is_dir() else source.parent
        self.settings = gaps, marked, invert, margin
        mask_path = gaps if is_path(gaps) else None
        if mask_path and not mask_path.exists():
            raise MCRError(f"There is no file {mask_path}. Check the path.")
        if isinstance(gaps, str):
            check_description(gaps)
        outputs = [output, output.resolve().parent / f"{output.resolve().name}.unfinished"]
        self._images = images_in(source, mask_path, filter(None, [*outputs, whole]))
        self._whole = images_in(whole, mask_path, [*outputs, source]) if whole else []
        masks: Sequence[Path | str | None] = [gaps] * len(self._images)
        if mask_path and mask_path.is_dir():
            masks = match_files(self._images, mask_path)
        self.inputs = [*self._images, *self._whole, *filter(is_path, masks)]
        #: Those that were named, and their subfolders that hold inputs.
        self.folders = {path for path in (source, whole, mask_path) if path and path.is_dir()}
        parents = {path.parent for path in self.inputs}
        self.folders |= {path for path in parents if self.folders.intersection(path.parents)}
        self._masks = {
            image: Marked(mask) if marked and is_path(mask) else mask
            for image, mask in zip(self._images, masks, strict=True)
        }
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
        masks = [self._masks.get(path) for path in paths]
        return self._lone or Collection(paths, masks, self._invert, self._margin)

    def survey(self) -> None:
        """Read every file once, to learn what it holds or why it fails."""
        paths = self._images + self._whole
        if len(paths) == 1:  # so that a lone photo is decoded once
            self._lone = Collection([LoadedFile(self.collection(paths).pages(0))])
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
        usual = max(counts, key=counts.__getitem__, default=1)
        for path, found in self.found.items():
            count = found.channels
            if count not in (1, usual):
                self.fail(path, f"{path} has {count} channels, and most have {usual}. Convert it.")

    def fail(self, path: Path, cause: str) -> None:
        self._failed[path] = cause if str(path) in cause else f"{path}: {cause}"

    def check_finished(self) -> None:
        """End with a line for each file that failed, and so with a status of 1."""
        if not self._failed:
            return
        messages = list(dict.fromkeys(self._failed.values()))
        if len(self._images) + len(self._whole) > 1:
            messages.append(f"Left out: {listed(self._failed)}.")
        for message in messages[:-1]:
            echo(f"Error: {message}", err=True)
        raise MCRError(messages[-1])
