"""One run of `mcr inpaint`."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path

from typer import echo

from mcr_core import Job, MCRError, OutputClaim, ReportPage, Runner, counted, generator
from mcr_core.options import JobFlags
from mcr_image.cli.flags import GapFlags
from mcr_image.folders.batch import InputFiles
from mcr_image.folders.filler import Filler
from mcr_image.folders.output import SHEET_NAME, OutputFolder, check_is_folder
from mcr_image.folders.parts import sample
from mcr_image.inpainter import Inpainter
from mcr_image.outputs.files import write_bytes
from mcr_image.outputs.gallery import Gallery
from mcr_image.report import FROM_THE_FIT, ImageShift

#: The errors of a set's images are printed if there are at most this many.
MAX_LISTED = 20
LOSSLESS = (
    "JPEG input was written losslessly, since saving as JPEG changes pixels outside the gaps. "
    "To get JPEG all the same, add --keep-jpeg."
)


class ImageJob(Job[Inpainter]):
    """On a cluster the output is a new folder. Otherwise images are added to it one by one."""

    subject = "images"
    command = "`mcr inpaint`"

    def __init__(
        self,
        model: Inpainter,
        images: Path,
        folder: Path,
        flags: JobFlags,
        gaps: GapFlags,
        whole: Path | None,
        keep_jpeg: bool,
    ) -> None:
        super().__init__(model, images, flags)
        check_is_folder(folder)
        self.folder = folder
        self.gaps = gaps
        self.whole = whole
        self.keep_jpeg = keep_jpeg
        self.gallery = Gallery(with_page=bool(flags.report))
        self._writing: Callable[[], AbstractContextManager[None]] = nullcontext

    def run(self) -> None:
        super().run()
        self.files.check_finished()

    def inputs(self) -> tuple[Iterable[Path], Iterable[Path]]:
        gaps = self.gaps
        where = gaps.masks or gaps.marked or gaps.gap
        self.files = InputFiles(
            self.data, self.folder, self.whole, where, bool(gaps.marked), gaps.invert, gaps.margin
        )
        self.output = OutputFolder(self.files, self.folder, self.keep_jpeg, self.flags.draws)
        return self.files.inputs, self.files.folders

    def claim(self, claim: OutputClaim) -> None:
        if self.flags.on_cluster:
            is_result = self.output.result_test(self.flags.report)
            claim.add_new_folder(self.folder, is_result=is_result)
        else:
            self._survey()  # The results' names depend on the images' formats.
            self._writing = claim.add_open_folder(self.folder, self.output.paths)

    def other_outputs(self) -> list[Path | None]:
        # A report in the new folder is written once that is whole, under the folder's lock.
        return [self.flags.save] if self._report_is_inside else super().other_outputs()

    def read(self) -> None:
        files = self.files
        report = self.flags.report
        if self.flags.on_cluster:
            self._survey()
        if report and self._report_is_inside and self.folder / report.name in self.output.paths:
            raise MCRError(f"{report} is named twice, and would be overwritten. Rename one.")
        for remark in sorted({found.remark for found in files.found.values()} - {""}):
            echo(remark)
        if self.flags.model:
            return
        self.are_photos = not files.whole and self.model._repairs(files.collection(files.images))
        # Each photo gets a blend of its own, unless one for all is to be saved.
        self.needs_model = bool(self.flags.save) or not self.are_photos
        if not self.are_photos:
            files.keep_usual_channels()

    def runner(self) -> AbstractContextManager[Runner]:
        if not self.flags.on_cluster:
            return super().runner()
        settings = self.output.settings, self.gallery.with_page, self.needs_model
        return self.resuming(self.folder, dict.fromkeys(self.files.inputs), settings)

    def fit(self) -> Inpainter:
        paths = self.files.images + self.files.whole
        images = self.files.collection(paths)
        found = [self.files.found[path] for path in paths]
        chosen = sample(images, generator(self.flags.fit.seed), True, found)
        echo(f"Learning from {counted(len(chosen), 'image')}...", err=True)
        return self.model._fit(images.subset(chosen), None, self.are_photos)

    def write(self, runner: Runner) -> list[str]:
        model = self.model
        gallery = self.gallery
        are_photos = not self.needs_model or model._is_for_photos
        is_listed = are_photos or len(self.files.images) <= MAX_LISTED
        has_errors = self.needs_model and model.stack_.errors is not None
        errors = has_errors and (is_listed or gallery.with_page)
        filler = Filler(model, self.flags.draws, self.flags.fit.seed, errors)
        with self._writing():
            for path, outcome in self.output.write(runner, filler, gallery.room, gallery.with_page):
                error, note, exhibit, _ = outcome
                gallery.add(path, self.files.found[path].holes, error, note, exhibit)
                if is_listed and (error > 0 or note):
                    stated = f"expect an RMSE of {error:.2g}, where black is 0 and white is 1"
                    echo(f"{path}: {stated}. {note}".rstrip())
            return self._account() + self._write_sheet(runner.folder or self.folder)

    def summary_of_saved_model(self) -> str:
        if self._shift:
            return self.model.report_.summary_for(self._shift)
        return f"{FROM_THE_FIT}\n{self.model.summary()}"

    def describe(self, page: ReportPage) -> None:
        self.gallery.describe(page)

    @cached_property
    def _shift(self) -> ImageShift | None:
        images = self.files.images
        return self.model._shift(self.files.collection(images), always=True) if images else None

    @property
    def _report_is_inside(self) -> bool:
        """Whether the report is to lie in a folder that does not exist until the end."""
        report = self.flags.report
        if not (report and self.flags.on_cluster):
            return False
        return report.resolve().parent == self.folder.resolve()

    def _survey(self) -> None:
        files = self.files
        self.output.plan()
        if not (self.flags.save or any(files.found[path].holes for path in files.images)):
            files.check_finished()
            raise MCRError(
                f"Found no gap in {files.source}. Give --masks, --gap or --marked, or make the "
                "gaps transparent or NaN."
            )

    def _account(self) -> list[str]:
        written = {path: self.files.found[path] for path in self.files.images}
        if not written:
            return []
        images = counted(len(written), "image")
        n_gapped = sum(found.holes > 0 for found in written.values())
        lines = [f"Wrote {images} to {self.folder}; {n_gapped:,} had gaps."]
        pages = [found.pages for found in written.values() if found.pages > 1]
        if pages:
            stacks = counted(len(pages), "image")
            lines.append(f"That includes all {sum(pages):,} pages or frames of {stacks}.")
        if any(self.output.formats[path] != found.format for path, found in written.items()):
            lines.append(LOSSLESS)
        return lines

    def _write_sheet(self, folder: Path) -> list[str]:
        if not self.gallery.columns:
            return []
        sheet = self.folder / SHEET_NAME
        try:
            write_bytes(self.gallery.sheet(), folder / SHEET_NAME)
        except (MCRError, OSError) as error:
            self.files.fail(sheet, str(error))
            return []
        return [f"Contact sheet: {sheet}"]
