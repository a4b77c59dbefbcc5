"""What the healer leaves on disk about a rejected request, when it is asked to."""

from __future__ import annotations

import os
from datetime import UTC, datetime
from pathlib import Path

from convdoctor.checking.evidence import Evidence
from convdoctor.checking.examine import Examination
from convdoctor.checking.witnessed import WitnessedRejections
from convdoctor.dialects.histories import conversation_at
from convdoctor.errors import UsageError
from convdoctor.model.messages import Message, Part
from convdoctor.model.records import Record
from convdoctor.reading.conversations import prepare
from convdoctor.repairing.single import about_to_be_sent
from convdoctor.reproducing.error_text import without_content
from convdoctor.rules.rule import Clue
from convdoctor.stores import disk
from convdoctor.syntax.jsontext import loads
from convdoctor.wire.treating import Setting


def leave_evidence(witnessed: WitnessedRejections, raw: bytes, setting: Setting, clues: list[Clue]) -> None:
    """Record, without content, which parts of the request each error was about. Each clue names its rule."""
    conversation = about_to_be_sent(conversation_at("", Record(loads(raw)), setting.path, setting.options))
    prepare(conversation, setting.options)
    for clue in clues:
        diagnoses = Examination(conversation, setting.options).run(Evidence(clue))
        named = [diagnosis for diagnosis in diagnoses if diagnosis.named]
        subjects = [diagnosis.subject for diagnosis in named if isinstance(diagnosis.subject, Part | Message)]
        if named and clue.rule:
            error = without_content(clue.text, [subject.text for subject in subjects], {})
            witnessed.add(conversation, clue.rule, error, subjects)


class RejectedRequests:
    """The folder of `--save-rejected`. It is the only place where convdoctor writes the content of a request."""

    def __init__(self, folder: str) -> None:
        self._folder = Path(folder).absolute()
        try:
            disk.make_folder(self._folder)
        except OSError as error:
            raise UsageError(
                "--save-rejected", f"{folder} cannot be created: {error.strerror}", "Give another folder."
            ) from None

    def save(self, raw: bytes) -> str | None:
        """Return the file's name, or None if it could not be written."""
        name = f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{os.urandom(4).hex()}.json"
        try:
            disk.make_folder(self._folder)  # A clean-up may have deleted it.
            disk.write_new(self._folder / name, [raw])
        except OSError:  # A full disk must not fail the request.
            disk.remove(self._folder / name)
            return None
        return name
