"""The real llama-server, with the real chat templates of three families, accepts every healed history."""

import pytest

from tests.helpers.llama import chat_template, llama_server
from tests.wire.templates import outcomes


@pytest.mark.parametrize("template", ["mistral_nemo", "qwen3_5_think", "gemma3"])
def test_every_rejected_history_is_cured_and_its_next_turn_takes_one_request(template, tmp_path):
    with llama_server(tmp_path, "--chat-template-file", chat_template(template)) as url:
        rejected = list(outcomes(url, "chat", seed=25, pairs=10))
    assert len(rejected) >= 5
    assert [each.name for each in rejected if not each.is_cured or each.lost] == []
    assert sum(each.requests for each in rejected) < 4 * len(rejected)
    assert [each.name for each in rejected if each.next_requests != 1] == []
