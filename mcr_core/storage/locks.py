"""The one lock, which keeps two runs from writing the same output."""

import hashlib
import platform
import secrets
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from mcr_core.errors import MCRError
from mcr_core.storage.atomic import PREFIX, WriteError
from mcr_core.storage.locations import forget_listings, is_object_store, is_url
from mcr_core.storage.permissions import folder_for_notes, restrict

if TYPE_CHECKING:
    from mcr_core.storage.locations import URL

#: Between renewals of a lease. A second run waits this long, at most, to be refused.
RENEWAL_SECONDS = 5.0
#: So many may be missed, as on a busy machine, before the holder counts as dead.
MISSED_RENEWALS = 6


@contextmanager
def lock(path: Path, shown: Path | None = None) -> Iterator[Callable[[], None]]:
    """Hold `path` for this run, or refuse. Yield a function that raises if the hold was lost.

    The system frees a dead process's lock on a file, so a killed run blocks nothing. A URL has no
    such lock, and gets a lease as well. Messages name `shown`, if it is given.
    """
    target = path.resolve()
    shown = shown or path
    if not is_url(target):
        with _file_lock(folder_for_notes(target) / _lock_name(target.name), shown):
            yield lambda: None
        return
    local = Path(tempfile.gettempdir(), _lock_name(str(target)))
    lease = Lease(target.parent / _lock_name(target.name), f"{platform.node()} {local}", shown)
    with _file_lock(local, shown), lease.held():
        forget_listings(target)  # The last holder may have changed anything.
        yield lease.confirm


def _lock_name(name: str) -> str:
    """Of one length, since the output's own name may be as long as the drive allows."""
    return f"{PREFIX}{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:16]}.lock"


def _busy(path: Path) -> MCRError:
    return MCRError(f"Another run is writing {path}. Wait for it to end, or write somewhere else.")


@contextmanager
def _file_lock(file: Path, path: Path) -> Iterator[None]:
    from filelock import FileLock  # It is slow to import, and --help does not need it.

    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(file, timeout=0))
            restrict(file)
        except TimeoutError:
            raise _busy(path) from None
        except PermissionError as error:
            raise MCRError(
                f"Cannot lock {path}: {file} belongs to another user's run. If that has ended, "
                "delete the file. Otherwise write somewhere else."
            ) from error
        except (OSError, NotImplementedError):
            pass  # Some network drives have no locks.
        try:
            yield
        finally:
            # While it is held, or this could remove the next run's lock.
            with suppress(OSError):
                file.unlink()


class Lease:
    """A small file in a store, which its holder keeps rewriting (Gray and Cheriton, 1989).

    Another run watches it for a change, so no clocks need agree. `machine` names a lock that this
    process holds: a lease that was taken under the same one is a dead run's.
    """

    def __init__(self, file: "URL", machine: str, path: Path) -> None:
        self.file = file
        self.path = path
        self.machine = f"{machine}\n"
        self.holder = f"{self.machine}{secrets.token_hex()}\n"

    @contextmanager
    def held(self) -> Iterator[None]:
        try:
            self._wait_for_expiry()
            if not is_object_store(self.file):  # There, this would only make a mistyped bucket.
                self.file.parent.mkdir(parents=True, exist_ok=True)
            self._write()
        except OSError as error:
            raise WriteError(
                f"Cannot write {self.path} ({error}). Check the place, or choose another."
            ) from error
        ended = threading.Event()
        renewing = threading.Thread(target=self._renew, args=[ended], daemon=True)
        renewing.start()
        try:
            yield
        finally:
            ended.set()
            renewing.join()
            with suppress(Exception):  # Each driver has its own kinds. The lease will expire.
                self.confirm()
                self.file.fs.rm_file(self.file.path)

    def confirm(self) -> None:
        """Of two runs that took the lease at the same moment, the one that wrote last has it."""
        if not self._read().startswith(self.holder):
            raise _busy(self.path)

    def _wait_for_expiry(self) -> None:
        found = self._read()
        if not found or found.startswith(self.machine):
            return
        for _ in range(MISSED_RENEWALS):
            time.sleep(RENEWAL_SECONDS)
            if self._read() != found:
                raise _busy(self.path)

    def _renew(self, ended: threading.Event) -> None:
        while not ended.wait(RENEWAL_SECONDS):
            with suppress(Exception):  # The next try may get through.
                self.confirm()
                self._write()

    def _read(self) -> str:
        try:
            return self.file.fs.cat_file(self.file.path).decode(errors="replace")
        except FileNotFoundError:
            return ""

    def _write(self) -> None:
        self.file.fs.pipe_file(self.file.path, f"{self.holder}{secrets.token_hex()}".encode())
