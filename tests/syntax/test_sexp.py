"""The s-expression reader against sexpdata, and against SBCL for what only Common Lisp prints."""

import random
import re

import pytest
import sexpdata

from convdoctor.syntax import sexp, sexp_skim
from convdoctor.syntax.jsontext import TooDeep
from convdoctor.syntax.sexp import Other, Symbol, Unfinished, Unreadable
from convdoctor.syntax.sexp_edit import literal, replaced
from tests.helpers.sbcl import run_lisp

PIECES = ['"', "\\", "\\\\", '\\"', "\n", "\r\n", "\t", "\x1b", " ", "(", ")", ";", "#1=", "|", "n", "é", "日本", "🙂"]


def random_text(chance):
    return "".join(chance.choices(PIECES, k=chance.randrange(12)))


def random_form(chance, depth=0):
    """Only syntax that sexpdata and Common Lisp read alike."""
    kind = chance.randrange(4 if depth < 4 else 3) if depth else 3
    if kind == 3:
        gap = chance.choice([" ", "\n ", "\t", ' ; a "comment" (\n'])
        return "(" + gap.join(random_form(chance, depth + 1) for _ in range(chance.randrange(6))) + ")"
    string = '"' + re.sub(r'["\\]', r"\\\g<0>", random_text(chance)) + '"'
    return [string, str(chance.randint(-(10**30), 10**30)), chance.choice([":WIRE-JSON", "NIL", "T", "A/B"])][kind]


def plain(node):
    if isinstance(node.value, list):
        return [plain(item) for item in node.value]
    return sexpdata.Symbol(node.value.name) if isinstance(node.value, Symbol) else node.value


def nodes_in(node):
    return [node, *(inner for item in sexp.items_of(node) for inner in nodes_in(item))]


@pytest.mark.parametrize("seed", range(10))
def test_every_span_reads_as_sexpdata_reads_it(seed):
    chance = random.Random(seed)
    for _ in range(60):
        data = random_form(chance).encode()
        root = sexp.read(data).root
        assert (root.start, root.end) == (0, len(data))
        for node in nodes_in(root):
            assert plain(node) == sexpdata.loads(data[node.start : node.end].decode(), nil=None, true=None)
        for cut in range(len(data)):
            with pytest.raises(Unfinished):
                sexp.read(data[:cut])


def test_skimmed_strings_read_as_sexpdata_reads_them():
    chance = random.Random(1)
    for _ in range(2000):
        written = literal(random_text(chance))
        (string,) = re.findall(sexp_skim.STRING, sexp_skim.masked(written))
        assert sexp_skim.string_bytes(string[1:-1]).decode() == sexpdata.loads(written.decode())


def test_sbcl_reads_our_literals_and_we_read_what_it_prints(tmp_path):
    chance = random.Random(2)
    texts = [random_text(chance) for _ in range(300)]
    (tmp_path / "in").write_bytes(b"(" + b" ".join(map(literal, texts)) + b")")
    printed = run_lisp(
        """(let ((texts (first (read-all path))) (*print-readably* t) (*print-pretty* t) (*print-circle* t))
             (print (list (mapcar (lambda (text) (map 'list #'char-code text)) texts) texts texts
                          (coerce "a \\"base\\" string" 'base-string)
                          (list #\\" #\\( #\\; #\\\\ 1.25d-4 1/2 #(1 2) #P"/a b" '|x y| '#:g (cons 1 2) ''a #C(1 2)
                                #*101 (make-array 2 :element-type '(unsigned-byte 8)) #2A((1) (2))))))""",
        tmp_path / "in",
    )
    codes, first, shared, base, others = plain(sexp.read(printed).root)
    assert ["".join(map(chr, text or ())) if isinstance(text, list) else "" for text in codes] == texts
    assert (first, shared, base, len(others)) == (texts, texts, 'a "base" string', 16)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (rb'"a\nb"', "anb"),
        (b":wire-json", Symbol(":WIRE-JSON")),
        (rb":|x y|\z", Symbol(":x yz")),
        (b'#A((3) BASE-CHAR\n . "a\\"c")', 'a"c'),
        (b"#| a #| nested |# comment |# -12.", -12),
        (b"1.25d-4", Other(b"1.25d-4")),
    ],
)
def test_values(text, value):
    assert sexp.read(text).root.value == value


@pytest.mark.parametrize("text", [b"(#.(quit))", b"(#<THING>)", b")", b"(a ,b)", b"(#1#)", b"(a . b c)", b"(')"])
def test_what_the_lisp_reader_refuses(text):
    with pytest.raises(Unreadable) as refusal:
        sexp.read(text)
    assert not isinstance(refusal.value, Unfinished)


def test_nesting_has_a_limit():
    with pytest.raises(TooDeep):
        sexp.read(b"(" * 100_000)


def test_a_label_outlives_the_value_that_it_was_on():
    raw = b'(#1="old" #1# #1#)'
    form = sexp.read(raw)
    assert replaced(raw, form, form.root.value[0], b'"new"') == b'("new" #1="old" #1#)'
    assert replaced(raw, form, form.root.value[1], b'"new"') == b'(#1="old" "new" #1#)'
