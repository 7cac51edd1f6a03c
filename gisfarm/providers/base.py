"""The interface that a batch system implements."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, ClassVar

from gisfarm.config.jobmanagers import JobManagerSettings
from gisfarm.errors import Finding
from gisfarm.model import Farm, Problem
from gisfarm.runner import Runner

if TYPE_CHECKING:
    from gisfarm.history.formats.reader import Reader


class Provider(ABC):
    """Reads one batch system through `self.runner`. An instance serves one collection."""

    # A program whose presence suggests this batch system.
    program: ClassVar[str]
    # Patterns of variables that would filter or reshape the commands' output.
    removed_variables: ClassVar[tuple[str, ...]] = ()
    # Patterns of variables that the commands need, which `gisfarm init` writes down for cron.
    needed_variables: ClassVar[tuple[str, ...]] = ()
    # A frozen dataclass of `setting` fields, which a jobmanager gives under this provider's name.
    # `self.settings.section(settings_class)` returns them.
    settings_class: ClassVar[type | None] = None
    # Words of its error messages, in lower case, that `capture --anonymize` may keep.
    error_words: ClassVar[tuple[str, ...]] = ()

    # Set before `collect` while the history catches up on a long gap: accounting need not be
    # asked for jobs that ended after this time.
    finished_until: int | None = None

    def __init__(self, runner: Runner, settings: JobManagerSettings) -> None:
        self.runner = runner
        self.settings = settings

    @abstractmethod
    def collect(self, finished_since: int | None = None) -> Farm:
        """Read the whole farm, or raise CollectionError. Never return a part as the whole.

        With `finished_since`, also report the jobs that ended at or after that time, as far as
        the batch system tells. Failing at that alone is no failure of the collection: say why in
        `finished_jobs_failure`, and the next run asks again.
        """

    @staticmethod
    def log_readers() -> Iterable[type[Reader]]:
        """The readers of this batch system's accounting logs, for `gisfarm history import`.

        Import them inside this method, so that `publish` does not load them.
        """
        return ()

    def checkup(self) -> Iterable[Finding]:
        """What `gisfarm doctor` should say beyond whether collection works."""
        return ()

    def anonymize(self, argv: tuple[str, ...], output: str, aliases: Aliases) -> str | None:
        """A command's output with people, jobs and hosts renamed and job environments dropped.

        None means that this provider cannot do that, and `capture --anonymize` refuses.
        """
        return None


def unreadable_jobs(command: str, ids: Sequence[str]) -> list[Problem]:
    """The problem, if there are any. Only the admin gets their ids, which may be any text."""
    public = f"`{command}` printed job records that are unreadable: {len(ids)}"
    return [Problem(public, ", ".join(ascii(one[:60]) for one in ids[:5]))] if ids else []


class Aliases:
    """Gives each real name one stand-in, the same throughout a recording."""

    def __init__(self) -> None:
        self._by_kind: dict[str, dict[str, str]] = {}

    def of(self, kind: str, name: str) -> str:
        """The stand-in for a `user`, `group`, `account`, `job` or `host`: user1, user2, ..."""
        known = self._by_kind.setdefault(kind, {})
        return known.setdefault(name, f"{kind}{len(known) + 1}")

    def with_real_hosts(self, word: str) -> str:
        """A word of a command line that was made from an anonymous answer, as it really ran.

        It may name hosts, and a `list` of hosts or users or an `account` that is asked about.
        """
        kinds = (self._by_kind.get(kind, {}) for kind in ("host", "list", "account"))
        real = {alias: name for known in kinds for name, alias in known.items()}
        return "@".join(real.get(part, part) for part in word.split("@"))
