"""A rough guess at a text's language, enough to tell two halves of a reply apart."""

from __future__ import annotations

import re

_SCRIPTS = {
    "Japanese": "[\u3040-\u30ff]",
    "Korean": "[\uac00-\ud7af]",
    "Chinese": "[\u4e00-\u9fff]",
    "Cyrillic script": "[\u0400-\u04ff]",
    "Greek": "[\u0370-\u03ff]",
    "Hebrew": "[\u0590-\u05ff]",
    "Arabic script": "[\u0600-\u06ff]",
    "Devanagari": "[\u0900-\u097f]",
    "Thai": "[\u0e00-\u0e7f]",
}
_COMMON_WORDS = {
    "English": "the and is are you your to of it this that have has with for i will there",
    "Spanish": "el los las y es está están una por con para que tu su hay del he",
    "French": "le les et est sont une vous votre des du pour avec je il dans pas",
    "German": "der die das und ist sind ein eine nicht ich sie mit für es im den",
    "Portuguese": "o os e é são uma não você seu sua com para que do da há",
    "Italian": "il gli e è sono una non che per con di della ho ci nel",
    "Dutch": "het een en zijn niet ik je van voor met er op dat",
}


def language_of(text: str) -> str | None:
    prose = re.sub(r"(?s)```.*?(```|\Z)", "", text)
    letters = sum(map(str.isalpha, prose))
    for name, script in _SCRIPTS.items():
        if len(re.findall(script, prose)) * 5 > letters > 0:
            return name
    words = set(re.findall(r"\w+", prose.lower()))
    scores = {name: len(words.intersection(common.split())) for name, common in _COMMON_WORDS.items()}
    best, runner_up = sorted(scores, key=lambda name: -scores[name])[:2]
    if scores[best] > max(1, scores[runner_up]):
        return best
    return "English" if scores["English"] and not scores[runner_up] and prose.isascii() else None
