"""`repair --replay`: carrying each conversation of a plan on until its endpoint accepts it."""

from __future__ import annotations

from collections.abc import Callable

from convdoctor.errors import ConvdoctorError, UsageError
from convdoctor.repairing.cases import Case
from convdoctor.repairing.plan import Plan
from convdoctor.replaying.client import Client
from convdoctor.replaying.cure import Cure, NoVerdict
from convdoctor.replaying.endpoint import endpoint_for
from convdoctor.replaying.explaining import meaning
from convdoctor.replaying.replies import Reply


class ReplayedRepair:
    def __init__(self, plan: Plan, client: Client, heard: Callable[[Reply], None] = lambda _: None) -> None:
        """Sends nothing yet. Raises `UsageError` if there is nowhere to send."""
        main = [case for case in plan.cases if case.outcome.steps or _is_main(plan, case)] or plan.cases
        if len(main) > client.access.max_requests:
            cause = f"{len(main)} conversations are more than {client.access.max_requests} requests can replay"
            raise UsageError("--replay", cause, "Choose one with --conversation, or raise --max-requests.")
        self._client = client
        self._heard = heard
        self.cures = [Cure(plan, case, client.tally, heard) for case in main]
        self.endpoints = [endpoint_for(c.trial.conversation, client.access, c.case.host.options) for c in self.cures]
        """The endpoints that were shown to the user.

        They stay, even if a fix removes the record that named the model.
        """

    def run(self) -> bool:
        """Tell whether every conversation is accepted as it is now planned."""
        for cure, endpoint in zip(self.cures, self.endpoints, strict=True):
            try:
                if not self._client.drive(endpoint, cure.run()):
                    return False
            except NoVerdict as stop:
                last = stop.verdict.other_reply or stop.verdict.reply
                if last.outcome != "accepted" and last.body not in ("", stop.verdict.reply.body):
                    self._heard(last)
                cause, *advice = meaning(stop.verdict, cure.trial, endpoint.key_variable)
                raise ConvdoctorError(cure.case.outcome.id, cause, " ".join(advice)) from None
        return True


def _is_main(plan: Plan, case: Case) -> bool:
    conversation = plan.conversation(case)
    return conversation is not None and not conversation.about.secondary and bool(conversation.messages)
