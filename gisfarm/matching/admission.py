"""Whether a queue admits a VO or a subject, as far as the directory lets a reader tell."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple, Optional

from gisfarm.directory.reader import PublishedQueue

Authorization = Literal["open", "granted", "not checked"]


class Admission(NamedTuple):
    # None is a refusal.
    authorization: Optional[Authorization]
    reason: str = ""


class Gatekeeper:
    def __init__(
        self, queues: Sequence[PublishedQueue], vo: str | None, subject: str | None
    ) -> None:
        self._vo, self._subject = vo, subject
        # The others go by subjects alone, so a VO tells nothing there.
        self._naming_vos = {_home(queue) for queue in queues if queue.authorized_vos}

    def admission(self, queue: PublishedQueue) -> Admission:
        vo, subject, vos = self._vo, self._subject, queue.authorized_vos
        if not queue.is_restricted:
            return Admission("open")
        if queue.lists_subject or (vo and vo.lower() in map(str.lower, vos)):
            return Admission("granted")
        has_subjects = list(queue.attributes.get("farmAuthorizedUserCount", ())) != ["0"]
        if not vos and not has_subjects:
            return Admission(None, "admits no VO and no subject")
        if not vo and not subject:
            return Admission("not checked", "neither a VO nor a subject was given")
        if subject and has_subjects and queue.lists_subject is None:
            return Admission("not checked", "the directory withholds the authorized subjects")
        if not subject and _home(queue) not in self._naming_vos:
            return Admission("not checked", "they admit by subject, and none was given")
        refused = " or ".join(filter(None, [vo and f"the VO {vo}", subject and "this subject"]))
        return Admission(None, f"does not admit {refused}: its VOs are {', '.join(vos) or 'none'}")


def _home(queue: PublishedQueue) -> tuple[str, str]:
    return queue.site, queue.jobmanager.id
