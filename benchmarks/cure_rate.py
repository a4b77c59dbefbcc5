"""Measure how many histories that real chat templates reject are cured by the healer with its default settings.

    python -m benchmarks.cure_rate [SEED]

It needs what tests/wire/test_templates.py needs: llama-server, and the packages gguf and trl.
"""

import logging
import sys
import tempfile
from pathlib import Path

from tests.helpers.llama import chat_template, llama_server
from tests.wire.templates import outcomes

TEMPLATES = (
    "mistral_7b_v0_3", "mistral_nemo", "mistral_medium_3_5", "qwen2_5", "qwen3_5_think", "qwen3_coder",
    "gemma3", "gemma4", "llama3_1", "gptoss", "phi4", "glm4_7",
)  # fmt: skip
DIALECTS = ("chat", "responses", "anthropic")


def main(seed):
    logging.getLogger("convdoctor").setLevel(logging.ERROR)
    rows = {dialect: [] for dialect in DIALECTS}
    for template in TEMPLATES:
        options = ("--chat-template-file", chat_template(template))
        with tempfile.TemporaryDirectory() as folder, llama_server(Path(folder), *options) as url:
            for dialect in DIALECTS:
                for outcome in outcomes(url, dialect, seed, pairs=10):
                    rows[dialect].append(outcome)
                    if not outcome.is_cured or outcome.lost or outcome.next_requests != 1:
                        print(template, dialect, outcome, file=sys.stderr)
    print("| API | Rejected | Cured with all text kept | Requests for each | Next turn took one request |")
    print("|---|--:|--:|--:|--:|")
    for dialect, rejected in rows.items():
        cured = sum(each.is_cured and not each.lost for each in rejected)
        requests = sum(each.requests for each in rejected) / max(len(rejected), 1)
        at_once = sum(each.next_requests == 1 for each in rejected)
        print(f"| {dialect} | {len(rejected)} | {cured} | {requests:.1f} | {at_once} |")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1)
