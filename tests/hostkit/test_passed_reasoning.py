import pytest

import convdoctor
from tests.helpers.cases import copy_case, query

DEEPSEEK = {"provider": "deepseek", "dialect": "chat", "model": "deepseek-reasoner"}
PLANT = {
    "goose": """UPDATE messages SET content_json = '[{"type":"thinking","thinking":"Hm.","signature":""},'
        || substr(content_json, 2) WHERE role = 'assistant'""",
    "crush": """UPDATE messages SET parts = '[{"type":"reasoning","data":{"thinking":"Hm."}},'
        || substr(parts, 2) WHERE role = 'assistant'""",
}


@pytest.mark.parametrize("host", ["openhands", "goose", "crush"])
def test_stored_reasoning_goes_back_to_deepseek_and_not_to_anthropic(host, tmp_path):
    store = copy_case(f"{host}/healthy", tmp_path)
    assert convdoctor.scan(store, **DEEPSEEK).findings
    if host in PLANT:
        query(store, PLANT[host])
    for event in store.glob("events/*") if store.is_dir() else ():
        data = event.read_bytes().replace(b'"thought"', b'"reasoning_content":"Hm.","thought"')
        event.write_bytes(data.replace(b'"role":"assistant"', b'"role":"assistant","reasoning_content":"Hm."'))
    assert convdoctor.scan(store, **DEEPSEEK).findings == []
    assert "Hm." not in str(convdoctor.export(store))
