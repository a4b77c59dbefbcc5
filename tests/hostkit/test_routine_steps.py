"""Routine healing steps, and failures that a host knows to be rejections."""

import pytest

from convdoctor.hostkit.healing import drop_blank_text, drop_open_calls
from convdoctor.hostkit.host import Host
from convdoctor.hostkit.transcript import Step
from convdoctor.model.messages import Message, Part
from convdoctor.model.records import Record
from convdoctor.options import Options


class Pruning(Host):
    name = "pruning"
    sending = (drop_blank_text, Step(drop_open_calls, is_routine=True))

    def read(self, view, only=None):
        return iter(())


@pytest.mark.parametrize(
    ("reply", "error", "unhealed"),
    [("Fine.", None, None), (" ", None, ["text"]), ("Fine.", "400", ["text", "call"])],
)
def test_what_a_routine_step_drops_is_kept_as_unhealed_only_under_an_error(reply, error, unhealed):
    transcript = Pruning("store", Options(error=error)).transcript("chat")
    transcript.messages = [Message("assistant", [Part("text", content=reply), Part("call", id="a")])]
    conversation = transcript.conversation()
    assert not conversation.parts("call")
    assert (conversation.unhealed and [part.kind for part in conversation.unhealed[0].parts]) == unhealed


@pytest.mark.parametrize("is_rejection", [True, False])
def test_a_known_rejection_counts_although_it_reads_like_an_outage(is_rejection):
    transcript = Pruning("store", Options()).transcript("chat")
    transcript.failed("The call of network_scan has no result.", None, Record({}), is_rejection=is_rejection)
    assert bool(transcript.conversation().about.rejection) == is_rejection
