"""One run of `mcr inpaint`: fit, fill, and write the files."""

from pathlib import Path
from typing import Any

import numpy as np
from typer import echo

from mcr_core import MCRError, check_outputs, checkpoints, load
from mcr_image.cli.batch import Batch
from mcr_image.inpainter import Inpainter
from mcr_image.inputs.collection import Collection
from mcr_image.inputs.files import SUFFIXES
from mcr_image.outputs import files
from mcr_image.outputs.gallery import Gallery
from mcr_image.report import CLEARLY_SHARPER

SHEET_NAME = "contact-sheet.png"
LISTED = 20  # up to this many images of a set have their errors printed
LOSSLESS = (
    "JPEG input was written losslessly, since saving as JPEG changes pixels outside the gaps. "
    "--keep-jpeg does so all the same."
)


class Job:
    def __init__(
        self,
        batch: Batch,
        output: Path,
        keep_jpeg: bool,
        draws: int,
        save: Path | None,
        report: Path | None,
        seed: int,
    ) -> None:
        if output.is_file() or output.suffix.lower() in SUFFIXES:
            raise MCRError(f"The output {output} must be a folder, not a file. Name a folder.")
        self.batch, self.output, self.sheet = batch, output, output / SHEET_NAME
        self.draws, self.save, self.report, self.seed = draws, save, report, seed
        batch.survey()
        if not (save or any(batch.found[path].has_gaps for path in batch.images)):
            batch.check_finished()
            raise MCRError(
                f"Found no gap in {batch.source}. Give --masks, --gap or --marked, or make the "
                "gaps transparent."
            )
        self.formats = {
            path: files.output_format(
                batch.found[path].format, batch.found[path].channels, keep_jpeg
            )
            for path in batch.images
        }
        self.targets = {path: self._targets(path) for path in batch.images}
        self._prepare_output()
        self.gallery = Gallery(bool(report))

    def fit(self, settings: dict[str, Any], folder: Path | None) -> None:
        batch, model = self.batch, Inpainter(**settings, random_state=self.seed)
        are_photos = not batch.whole and model._repairs(batch.collection(batch.images))
        if are_photos and not self.save:
            for path, photo in batch.pictures(batch.images):
                with batch.guard(path):
                    self._repair(model, path, Collection([photo]))
            return self._close()
        if not are_photos:
            batch.keep_usual_channels()
        training = batch.images + batch.whole
        echo(f"Learning from {_images(len(training))}...", err=True)
        with checkpoints(folder):
            model._fit(batch.collection(training), None, are_photos)
        if self.save:
            model.save(self.save)
        self._fill_all(model)

    def apply(self, path: Path) -> None:
        if not isinstance(model := load(path), Inpainter):
            raise MCRError(f"{path} is no model of images. Make one with `mcr inpaint --save`.")
        echo("The errors below are from the model's fit, and hold for gaps like those.")
        self._fill_all(model)

    def _repair(self, model: Inpainter, path: Path, photo: Collection) -> None:
        """Each photo gets a blend of its own."""
        if not photo[0].holes.any():
            files.write(photo[0], photo[0].pixels, self.formats[path], self.targets[path][0])
            return self.gallery.add(path, photo[0], [], 0.0, "")
        report = model._fit(photo, None, True).report_
        blend = ", ".join(
            f"{name} {share:.0%}" for name, share in report.weights.items() if share >= 0.005
        )
        note = f"Texture {report.similarity:.2f} of 1; {blend}."
        if (sharpest := max(report.similarities.values())) > report.similarity + CLEARLY_SHARPER:
            note += f" With --style natural, {sharpest:.2f}."
        note += " That is rough: no test hole as deep as the real ones fits." * report.shallow
        self._fill(model, [path], photo, True, note)

    def _fill_all(self, model: Inpainter) -> None:
        batch = self.batch
        for path, picture in batch.pictures([p for p in batch.images if batch.found[p].has_gaps]):
            with batch.guard(path):
                model.blend_.check(picture)
        echo(model.summary())
        paths = batch.images
        errors = bool(model.blend_.intervals) and (len(paths) <= LISTED or bool(self.report))
        self._fill(model, paths, batch.collection(paths), errors, "")
        self._close()

    def _fill(
        self, model: Inpainter, paths: list[Path], images: Collection, errors: bool, note: str
    ) -> None:
        draws = np.random.default_rng(self.seed).spawn(self.draws)
        completed = model.blend_.complete(images, True, draws, errors=errors)
        lines = []
        for path, (picture, versions, error) in zip(paths, completed, strict=True):
            versions = versions if self.batch.found[path].has_gaps else versions[:1]
            with self.batch.guard(path):
                for pixels, target in zip(versions, self.targets[path], strict=False):
                    files.write(picture, pixels, self.formats[path], target)
                self.gallery.add(path, picture, versions, error, note)
                if error > 0 or note:
                    lines.append(f"{path}: expect an RMSE of {error:.2g} of black to white. {note}")
        if lines and len(paths) <= LISTED:
            echo("\n".join(map(str.rstrip, lines)))

    def _close(self) -> None:
        if not (written := self.batch.images):
            return
        gapped = sum(self.batch.found[path].has_gaps for path in written)
        echo(f"Wrote {_images(len(written))} to {self.output}; {gapped:,} had gaps.")
        if any(self.formats[path] != self.batch.found[path].format for path in written):
            echo(LOSSLESS)
        if gapped:
            with self.batch.guard(self.sheet):
                files.write_bytes(self.gallery.sheet(), self.sheet)
                echo(f"Contact sheet: {self.sheet}")
        if self.report:
            with self.batch.guard(self.report):
                files.write_bytes(self.gallery.page().encode(errors="replace"), self.report)
                echo(f"Report: {self.report}")

    def _targets(self, path: Path) -> list[Path]:
        source = self.batch.source
        stem = self.output / path.relative_to(source if source.is_dir() else source.parent)
        endings = ["", *(f".draw-{number}" for number in range(1, self.draws + 1))]
        suffix = files.suffix(path, self.formats[path])
        return [Path(f"{stem.with_suffix('')}{ending}{suffix}") for ending in endings]

    def _prepare_output(self) -> None:
        taken, owners = {path.resolve() for path in self.batch.inputs}, dict[str, Any]()
        for image, targets in (*self.targets.items(), ("the contact sheet", [self.sheet])):
            for target in targets:
                if target.resolve() in taken:
                    raise MCRError(f"The output would overwrite {target}. Choose another folder.")
                if (owner := owners.setdefault(str(target).casefold(), image)) != image:
                    raise MCRError(f"Both {image} and {owner} would be {target}. Rename one.")
        self.output.mkdir(parents=True, exist_ok=True)
        written = (target for targets in self.targets.values() for target in targets)
        check_outputs([self.save, self.report], [*self.batch.inputs, *written, self.sheet])


def _images(count: int) -> str:
    return f"{count:,} image{'s' * (count != 1)}"
