"""Every host's file cut short: a diagnosis or a refusal, never a traceback or a false "clean"."""

import pytest

import convdoctor
from convdoctor import ConvdoctorError
from convdoctor.programs import PROGRAMS
from tests.helpers.cases import copy_case

EVERY_BYTE_OF = 2500
"""Beyond this, cuts are spread over the rest."""


def ends_between_records(data, length):
    rest = data[length:].lstrip(b"\r\n")
    at_line_end = b"\n" in data[length - 1 : length + 1] or not rest
    return at_line_end and (not rest or rest.startswith((b"{", b"(:")))


@pytest.mark.parametrize("host", [name for name, program in PROGRAMS.items() if program.files and name != "openhands"])
def test_cut_at_every_byte(host, tmp_path):
    """OpenHands has a file for each event, and its own tests cut each."""
    store = copy_case(f"{host}/healthy", tmp_path)
    file = store if store.is_file() else max([*store.rglob("0*.sexp"), *store.rglob("message_*.json")])
    data = file.read_bytes()
    for length in [*range(min(len(data), EVERY_BYTE_OF)), *range(EVERY_BYTE_OF, len(data), 37)]:
        file.write_bytes(data[:length])
        try:
            report = convdoctor.scan(store)
        except ConvdoctorError:
            continue
        assert report.findings or ends_between_records(data, length), length
