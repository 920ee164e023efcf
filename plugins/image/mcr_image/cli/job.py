"""One run of `mcr inpaint`: fit, fill, and say what was written."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from typer import echo

from mcr_core import MCRError, OutputClaim, checkpoints, generator, load
from mcr_image.folders.filler import Filler
from mcr_image.folders.output import SHEET_NAME, Output
from mcr_image.folders.parts import sample
from mcr_image.inpainter import Inpainter
from mcr_image.outputs import files
from mcr_image.outputs.gallery import Gallery

LISTED = 20  # up to this many images of a set have their errors printed
LOSSLESS = (
    "JPEG input was written losslessly, since saving as JPEG changes pixels outside the gaps. "
    "--keep-jpeg does so all the same."
)


class Job:
    def __init__(
        self,
        output: Output,
        claim: OutputClaim,
        draws: int,
        save: Path | None,
        report: Path | None,
        seed: int,
    ) -> None:
        self.output = output
        self.batch = batch = output.batch
        self.sheet = output.folder / SHEET_NAME
        self.draws = draws
        self.save = save
        self.report = report
        self.seed = seed
        if not (save or any(batch.found[path].holes for path in batch.images)):
            batch.check_finished()
            raise MCRError(
                f"Found no gap in {batch.source}. Give --masks, --gap or --marked, or make the "
                "gaps transparent or NaN."
            )
        self._writing: Callable[[], AbstractContextManager[None]] = nullcontext
        self._claim(claim)
        self.gallery = Gallery(bool(report))
        for remark in sorted({found.remark for found in batch.found.values()} - {""}):
            echo(remark)

    def _claim(self, claim: OutputClaim) -> None:
        folder = self.output.folder
        paths = [folder / name for names in self.output.targets.values() for name in names]
        paths.append(self.sheet)
        report = self.report
        if not self.output.resumes:
            self._writing = claim.add_open_folder(folder, paths)
        elif report and report.resolve().parent == folder.resolve():
            # It is written once the folder is whole, under the folder's lock.
            if folder / report.name in paths:
                raise MCRError(f"{report} is named twice, and would be overwritten. Rename one.")
            report = None
        claim.add_files(self.save, report)

    def fit(self, settings: dict[str, Any], folder: Path | None) -> None:
        batch, model = self.batch, Inpainter(**settings, random_state=self.seed)
        are_photos = not batch.whole and model._repairs(batch.collection(batch.images))
        if are_photos and not self.save:
            return self._fill(model, True)
        if not are_photos:
            batch.keep_usual_channels()
        images = batch.collection(paths := batch.images + batch.whole)
        chosen = sample(images, generator(self.seed), True, [batch.found[path] for path in paths])
        echo(f"Learning from {_images(len(chosen))}...", err=True)
        with checkpoints(folder):
            model._fit(images.subset(chosen), None, are_photos)
        if self.save:
            model.save(self.save)
            echo(model.sharing_note(self.save))
        self._fill_all(model)

    def apply(self, path: Path) -> None:
        if not isinstance(model := load(path), Inpainter):
            raise MCRError(f"{path} is no model of images. Make one with `mcr inpaint --save`.")
        echo("The errors below are from the model's fit, and hold for gaps like those.")
        self._fill_all(model)

    def _fill_all(self, model: Inpainter) -> None:
        echo(model.summary())
        self._fill(model, len(self.batch.images) <= LISTED)

    def _fill(self, model: Inpainter, listing: bool) -> None:
        errors = hasattr(model, "blend_") and bool(model.blend_.intervals)
        page = bool(self.report)
        filler = Filler(model, self.draws, self.seed, errors and (listing or page), page)
        with self._writing():
            for path, (error, note, exhibit, _) in self.output.write(filler, self.gallery.room):
                self.gallery.add(path, self.batch.found[path].holes, error, note, exhibit)
                if listing and (error > 0 or note):
                    echo(
                        f"{path}: expect an RMSE of {error:.2g} of black to white. {note}".rstrip()
                    )
            self._close()

    def _close(self) -> None:
        if not (written := self.batch.images):
            return
        gapped = sum(bool(self.batch.found[path].holes) for path in written)
        echo(f"Wrote {_images(len(written))} to {self.output.folder}; {gapped:,} had gaps.")
        counts = [self.batch.found[path].pages for path in written]
        if stacks := [count for count in counts if count > 1]:
            echo(f"That includes all {sum(stacks):,} pages or frames of {_images(len(stacks))}.")
        if any(self.output.formats[path] != self.batch.found[path].format for path in written):
            echo(LOSSLESS)
        if self.gallery.columns:
            with self.batch.guard(self.sheet):
                files.write_bytes(self.gallery.sheet(), self.sheet)
                echo(f"Contact sheet: {self.sheet}")
        if self.report:
            with self.batch.guard(self.report):
                files.write_bytes(self.gallery.page().encode(errors="replace"), self.report)
                echo(f"Report: {self.report}")


def _images(count: int) -> str:
    return f"{count:,} image{'s' * (count != 1)}"
