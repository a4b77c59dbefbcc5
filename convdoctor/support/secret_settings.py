"""Finding secrets by the name that they are given: `DB_PASS=…`, `password: …`, `"apiKey": "…"`, `--token …`.

The name decides, since a password can look like anything. The text may be escaped for JSON any number of times.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

_ALWAYS_SECRET = r".*(password|passwd|passphrase|secret|credential|apikey|authtoken|accesstoken|privatekey)s?\d*"
_SECRET_WORDS = r"(pg|db)?(pass|pwd)|pw|psk|passcode|token|auth|authorization|cookie|salt"
_SECRET_KEYS = r"api|access|account|private|signing|encryption|licen[cs]e|master|app|client|shared|subscription|ssh"
_HARMLESS_NAMES = (
    # What is said about a secret, such as where it is kept.
    r".* (file|path|dir|url|uri|endpoint|host|port|user|username|name|env|header|field|type|method|mode|provider|id"
    r"|count|length|limit|budget|usage|rate|policy|ttl|timeout|expiry|expires|at|enabled|required|source|pattern"
    r"|error|warning|exception)"
    # Other senses of the same words.
    r"|(.* )?(max|min|num|per|bos|eos|pad|unk|stop) .*"
    r"|(.* )?(public|primary|foreign|sort|partition|cache) key"
)
_NO_SECRET = (
    r"(?i)(true|false|null|none|nil|undefined|str|string)[,;:)]*|\[redacted\]|\$\{[\w.]+\}|\$?\{\{.*\}\}|[{\[]\}?"
    r"|\W*(bearer|basic) \[redacted\]\W*"
)
_CODE = r"(await |new )?[\w.]+[(\[](.*[)\]])?[;,]?|(self|this|process|os|config|settings)\.[\w.]+[;,]?"

_QUOTE = r"""\\{0,15}["']"""
_BREAK = r"(?:\r?\n|(?:\\{1,8}r)?\\{1,8}n)"
_NAME_END = (
    rf"(?:pass|pw|psk|secret|token|key|credential|auth|cookie|salt)[\w.-]{{0,40}}+(?P<close>{_QUOTE})?+\]?+"
    rf"(?P<separator>(?:,|{_BREAK}) {{0,40}}(?:{_QUOTE})?value(?:{_QUOTE})?[:=] ?"  # a list of names and values
    rf"|: ?[\w.\[\]| ]{{1,30}} = (?={_QUOTE})"  # a declaration with a type
    rf"|: ?{_BREAK}[ \t]{{0,40}}(?={_QUOTE}[^\n:]{{1,200}}?{_QUOTE}(?!:))"  # a string on the next line
    r"|(?:\*\*:|:\*\*|`:) {1,40}|[*`]{0,2} {1,40}\| {1,40}"  # Markdown: a label, or a table's row
    rf"|[ \t]{{0,40}}(?:=>|:=|=(?!=)|:(?!:|//))[ \t]{{0,40}}|>|, ?(?={_QUOTE})| )"
)
_LINE_START = r"(?:^|\n|\\n|\")(?:[^\s:]*:)?[\s\d#>+→|*`-]*(?:\\+t)?(?:(?:export|set|ENV|ARG) )?$"
"""What may precede a setting on its line: a file's name, a line number, a list's dash or a diff's sign."""
_STRING_END = r"""\\*"(?:[}\]]|, ?\\*"|$)"""
_REST_OF_LINE = rf"(?:(?!{_BREAK}|{_STRING_END}).)*"
_ONE_WORD = rf"(?:(?!{_BREAK}|{_STRING_END}|\\*[\"'](?:\s|$))\S)*"
_LOOKS_RANDOM = r"(?=.*\d).{8,}"


def secret_spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each value that has a secret's name, in order."""
    done = 0
    # A search that ignores case takes several times as long. Only ASCII changes, so the offsets stay.
    lowered = text.encode("utf-8", "surrogatepass").lower().decode("utf-8", "surrogatepass")
    for found in re.finditer(_NAME_END, lowered):
        if found.start() >= done and (span := _value_span(text, found)):
            start, end = span
            if end > start and not re.fullmatch(_NO_SECRET, text[start:end]):
                yield span
                done = end


def _value_span(text: str, found: re.Match[str]) -> tuple[int, int] | None:
    separator, start = found["separator"], found.end()
    name_end = found.start("close") if found["close"] else found.start("separator")
    lead = text[max(0, found.start() - 120) : name_end].removesuffix("]")
    name = re.split(r"\\[nrt]|[^\w.-]", lead)[-1]
    if in_words := re.search(rf"(?i)\b({_SECRET_KEYS}|secret) key$", lead):
        name = in_words[0]
    before = lead.removesuffix(name)
    if not _is_secret_name(name):
        return None
    if separator in (">", " ") or separator.strip("*` ") == "|" or separator.strip() == ",":
        return _value_beside_name(text, name, before, separator, start)
    return _assigned_value(text, found, name, before)


def _value_beside_name(text: str, name: str, before: str, separator: str, start: int) -> tuple[int, int] | None:
    """Find the value in an XML element, a table's cell, a command's arguments or a function's."""
    if separator == ">":
        element = re.compile(r"[^<]*(?=</)").match(text, start)
        return element.span() if element and before.endswith("<") else None
    if separator.strip("*` ") == "|":
        cell = re.compile(r"[^|\n]+?(?= *\|)").match(text, start)
        return cell.span() if cell and re.search(r"(^|\n|\\n|\")\| *[*`]*$", before) else None
    if separator == " ":
        is_setting = name.startswith("--") or re.search(r"(ENV|login \S+|config(ure)? set)\s+$", before)
        if not (is_setting or (name.lower() == "password" and text.startswith("'", start))):
            return None
        return None if text.startswith("-", start) else _quoted(text, start) or _span(_ONE_WORD, text, start)
    return _quoted(text, start) if re.search(rf"\({_QUOTE}$", before) and name.isupper() else None


def _assigned_value(text: str, found: re.Match[str], name: str, before: str) -> tuple[int, int] | None:
    separator, start = found["separator"], found.end()
    if re.search(f"{_QUOTE}$", before) and not found["close"] and text.startswith(before[-1], start):
        return None  # a prompt, such as "Password: "
    if span := _quoted(text, start) or _list_of_strings(text, start):
        return span
    if found["close"]:  # in JSON, a value without quotes is a number, a constant or a container
        return _span(r"(\d{4,})?", text, start)
    if "value" in separator or re.search(_LINE_START, before):
        return _value_on_own_line(text, name, separator, start)
    return _value_in_line(text, name, separator, start)


def _is_secret_name(name: str) -> bool:
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
    spaced = " ".join(words)
    if name in ("PWD", "PASS") or re.fullmatch(_HARMLESS_NAMES, spaced):  # the working folder, and a test's verdict
        return False
    if any(re.fullmatch(f"{_ALWAYS_SECRET}|{_SECRET_WORDS}", word) for word in words):
        return True
    is_variable = name.isupper() and len(words) > 1
    return bool(re.search(rf"\b({_SECRET_KEYS}) keys?\b", spaced)) or (is_variable and "key" in words)


def _quoted(text: str, start: int) -> tuple[int, int] | None:
    """Find what lies between the quotes at `start`. A string that was cut off runs to the end of the text."""
    if not (opening := re.compile(rf"({_QUOTE}|`)(?:\1\1)?").match(text, start)):
        return None
    if re.compile(_STRING_END).match(text, start) and text[start - 1] == "=":  # the string around it ends here
        return start, start
    closing = re.compile(rf"(?<!\\){re.escape(opening[0])}").search(text, opening.end())
    return opening.end(), closing.start() if closing else len(text)


def _list_of_strings(text: str, start: int) -> tuple[int, int] | None:
    pattern = re.compile(rf"\[(?:\s|{_BREAK})*({_QUOTE}.{{1,2000}}?{_QUOTE})(?:\s|{_BREAK}|,)*\]", re.DOTALL)
    listed = pattern.match(text, start)
    return listed.span(1) if listed else None


def _value_on_own_line(text: str, name: str, separator: str, start: int) -> tuple[int, int] | None:
    end = _span(_REST_OF_LINE, text, start)[1]
    value = text[start:end].strip()
    if re.fullmatch(r"[|>][+-]?", value):  # a YAML block: the lines that are indented as deeply as its first
        return _span(rf"[|>][+-]?(?:{_BREAK}( +){_REST_OF_LINE}(?:{_BREAK}\1{_REST_OF_LINE})*)?", text, start)
    is_header = name in ("Authorization", "Cookie")
    is_sentence = ":" in separator and name.istitle() and name.isalpha() and " " in value and not is_header
    is_count = name.lower() == "pass" and value.isdecimal()
    is_code = not (name.isupper() and separator == "=") and re.fullmatch(_CODE, value)
    return None if is_sentence or is_count or is_code else (start, end)


def _value_in_line(text: str, name: str, separator: str, start: int) -> tuple[int, int] | None:
    """Find the value in a command, a connection string or a sentence, where it is one word."""
    end = _span(_ONE_WORD, text, start)[1]
    value = text[start:end]
    if separator == "=" or re.fullmatch(_LOOKS_RANDOM, value):
        return None if not name.isupper() and re.fullmatch(_CODE, value) else (start, end)
    sentence_goes_on = re.compile(r" [a-z]+\b(?![:=_])").match(text, end) and not value.endswith(",")
    is_common_word = re.fullmatch(_SECRET_WORDS, name.lower())
    return None if sentence_goes_on or is_common_word or re.fullmatch(_CODE, value) else (start, end)


def _span(pattern: str, text: str, start: int) -> tuple[int, int]:
    found = re.compile(pattern).match(text, start)
    return found.span() if found else (start, start)
