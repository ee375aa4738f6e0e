"""Telling the addresses of `notify` when a run fails, and when runs work again. Nothing here can fail a run."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from socket import gethostname
from typing import Any, Self
from uuid import uuid4

from mfcore.errors import AuditError, BusyError, DamageError, DeliveryError, InputError
from mfcore.warehouse.transaction import cause_of
from mfcore.warehouse.workspace import Workspace
from mfrec.config import DEFAULT_DIR, find_config, read_config
from mfrec.liveness import alive, killed

# Each kind of run does all that the later ones do, so its success shows that their failures are over too.
KINDS = {"train": "training", "update": "update", "rollback": "rollback"}
NOT_OF_THE_TRAINING = (InputError, BusyError, DamageError, DeliveryError)


@dataclass(frozen=True)
class Alerts:
    addresses: list[str]
    workspace: Workspace
    warn: Callable[[str], Any]  # Told when a notice cannot be sent.

    @classmethod
    def of(
        cls, passed: dict[str, Any], config: str | Path, warn: Callable[[str], Any], fallback: Sequence[str] = ()
    ) -> Self:
        """Find the addresses in settings that may be wrong, as that too is a failure to report.

        A broken file leaves `fallback`.
        """
        try:
            given = read_config(find_config(config)) | passed
        except InputError:
            given = {"notify": fallback} | passed
        listed = given.get("notify", [])
        addresses = [str(each) for each in (listed if isinstance(listed, list | tuple) else [listed]) if each]
        return cls(addresses, Workspace(str(given.get("dir", DEFAULT_DIR))), warn)

    @property
    def _folder(self) -> Path:
        return self.workspace.internal / "alerts"

    def check_addresses(self) -> None:
        for number, address in enumerate(self.addresses, 1):
            if not _apprise(address):
                raise InputError(f"notify: address {number} is not one that Apprise knows, such as slack://TOKEN.")

    @contextmanager
    def watching(self, kind: str) -> Iterator[None]:
        """Report an error that is raised in the block.

        If the process is killed in it, the next command reports that.
        """
        with ExitStack() as stack:
            if self.addresses and (kind == "train" or self.workspace.internal.exists()):
                with suppress(OSError):
                    self.report_killed_runs()
                    stack.enter_context(alive(self._folder / "running" / f"{kind}-{uuid4().hex}"))
            if kind == "train":
                try:
                    self.check_addresses()
                except InputError as error:
                    self.warn(str(error))
            try:
                yield
            except Exception as error:
                # An hourly update must not pass for the recovery from a training that fails each night.
                mended_by = "update" if kind == "train" and isinstance(error, NOT_OF_THE_TRAINING) else kind
                outcome = "was refused" if isinstance(error, AuditError) else "failed"
                self._failed(f"the {KINDS[kind]} {outcome}", cause_of(error), mended_by)
                raise

    def report_killed_runs(self) -> None:
        if not self.addresses:  # Leave them for a run that can tell someone.
            return
        for name in killed(self._folder / "running"):
            self.crashed(name.partition("-")[0], "Its process was killed, perhaps for lack of memory.")

    def crashed(self, kind: str, cause: str) -> None:
        self._failed(f"the {KINDS[kind]} crashed", cause, mended_by=kind)

    def succeeded(self, kind: str, note: str) -> None:
        flags = [self._folder / f"{each}-failed" for each in KINDS]
        position = list(KINDS).index(kind)
        if not self.addresses:
            return
        mended = [flag for flag in flags[position:] if flag.exists()]
        if not mended:
            return
        if any(flag.exists() for flag in flags[:position]):
            note += " An earlier failure is not mended by this run."
        if self._send(f"recovered, the {KINDS[kind]} went through", note, "success"):
            for flag in mended:
                flag.unlink(missing_ok=True)

    def _failed(self, title: str, cause: str, mended_by: str) -> None:
        if self.addresses:
            with suppress(OSError):
                self._folder.mkdir(exist_ok=True)
                (self._folder / f"{mended_by}-failed").touch()
            self._send(title, cause, "failure")

    def _send(self, title: str, text: str, notify_type: str) -> bool:
        """Send a notice, and return whether any address took it.

        One that is down must not make the others hear of a recovery every hour.
        """
        body = f"{text}\n\nWorkspace: {self.workspace.folder} on {gethostname()}"
        any_sent = False
        for number, address in enumerate(self.addresses, 1):
            if _apprise(address).notify(body, f"mfrec: {title}", notify_type, body_format="text"):
                any_sent = True
            else:
                self.warn(f"A notice could not be sent to address {number} of notify.")
        return any_sent


def _apprise(address: str) -> Any:
    from apprise import Apprise  # Here, as loading its services is slow.

    return Apprise(address)
