import gzip

import pytest

from minicnn import text

PAIRS = [("Ja, gut", "Yes, fine"), ("grün", "green")]
TABS = "Ja, gut\tYes, fine\ngrün\tgreen\n"
FLAT = '{"de": "Ja, gut", "en": "Yes, fine"}\n{"en": "green", "de": "gr\\u00fcn"}\n'
WIDE = "Nr;Satz;Notiz;Englisch\n1;Ja, gut;;Yes, fine\n2;grün;x;green\n"


def read(folder, name, content, columns=None, **options):
    stored = content.encode()
    (folder / name).write_bytes(gzip.compress(stored) if name.endswith(".gz") else stored)
    return text.read_pairs(folder / name, columns=columns, **options)


@pytest.mark.parametrize(
    ("name", "content", "columns"),
    [
        ("a.csv", '"Ja, gut","Yes, fine"\r\ngrün,green\r\n', None),
        ("a.csv", '"Ja,\ngut", "Yes, fine"\ngrün, green', None),
        ("a.CSV.gz", "\ufeffSource;Target\nJa, gut;Yes, fine\ngrün;green\n;\n", None),
        ("a.csv", "sep=;\nJa, gut;Yes, fine;;\ngrün;green;;\n", None),
        ("a.csv", ";Words;\n;;\n;German;English\n;Ja, gut;Yes, fine\n;grün;green\n", None),
        ("a.csv", "target_text;source_text\nYes, fine;Ja, gut\ngreen;grün\n", None),
        ("a.csv", WIDE, "2,4"),
        ("a.csv", WIDE, (2, 4)),
        ("a.csv", WIDE, "satz, Englisch"),
        ("a.csv", WIDE.partition("\n")[2], "2,4"),
        ("a.tsv", "de\ten\n" + TABS, None),
        ("a.tsv", '"Ja,\ngut"\tYes, fine\ngrün\tgreen\n', None),
        ("a.txt", "#separator:tab\n#html:false\n#tags column:3\n" + TABS, None),
        ("a.txt", "#separator:Pipe\n" + TABS.replace("\t", "|"), None),
        ("a.txt", '#html:false\n#separator:,\n"Ja, gut","Yes, fine"\ngrün,green\n', None),
        ("a.jsonl", FLAT, None),
        ("a.jsonl", FLAT.replace("{", '{"id": 1, "tags": [], '), "de,en"),
        ("a.jsonl", FLAT.replace("{", '{"id": 1, "translation": {').replace("}", "}}"), None),
    ],
)
def test_tables_as_people_save_them(tmp_path, name, content, columns):
    assert read(tmp_path, name, content, columns) == PAIRS


@pytest.mark.parametrize(
    ("name", "content", "columns", "words"),
    [
        ("a.csv", WIDE, None, r"4 columns.*--columns.*Nr \| Satz \| Notiz"),
        ("a.csv", WIDE, "2,5", "no column '5'"),
        ("a.csv", WIDE, "0,1", "no column '0'"),
        ("a.csv", WIDE, "de,en", "no column 'de'"),
        ("a.csv", WIDE, "2", "two names or numbers"),
        ("a.csv", WIDE + "3;a;b;c;d\n", "2,4", "line 4 .* stray semicolon"),
        ("a.tsv", "a\tb\tc\n" + TABS, None, "line 1 .* stray tab"),
        ("a.txt", "a;b\nc;d\n", None, "no tab .* ends in .csv"),
        ("a.csv", 'a,b\n"c,d\ne,f\n', None, "line 2 is not quoted"),
        ("a.jsonl", FLAT + '{"de": "x"}', None, "line 3 has no text under 'en'"),
        ("a.jsonl", FLAT + '{"de": ["x"], "en": "y"}', None, "line 3 has no text under 'de'"),
        ("a.jsonl", FLAT + '{"de": "x", ', None, "line 3 is not a JSON object"),
        ("a.jsonl", FLAT + '{"de": "\\ud83d", "en": "y"}', None, "line 3 .*surrogates"),
    ],
)
def test_a_refusal_names_its_cause(tmp_path, name, content, columns, words):
    with pytest.raises(ValueError, match=words):
        read(tmp_path, name, content, columns)


@pytest.mark.parametrize("first", [("source", "Quelle"), ("de", "de"), ("Go back.", "Zurück.")])
def test_a_first_pair_is_a_header_only_if_that_is_said(tmp_path, first):
    content = "\t".join(first) + "\n" + TABS
    assert read(tmp_path, "a.tsv", content) == [first, *PAIRS]
    assert read(tmp_path, "a.tsv", content, header=True) == PAIRS


def test_a_first_row_whose_label_comes_again_is_no_header(tmp_path):
    rows = [("good", "1"), ("bad", "0"), ("fine", "1")]
    assert read(tmp_path, "a.csv", "good,1\nbad,0\nfine,1\n", header=True) == rows


def test_a_second_table_follows_the_order_of_the_first(tmp_path):
    read(tmp_path, "a.jsonl", FLAT)
    read(tmp_path, "b.csv", "EN;DE\nYes, fine;Ja, gut\ngreen;grün\n")
    read(tmp_path, "c.tsv", TABS)
    found = text.read_alike({name: tmp_path / name for name in ("a.jsonl", "b.csv", "c.tsv")})
    assert list(found.values()) == [PAIRS] * 3


def test_json_numbers_are_read_as_written(tmp_path):
    content = '{"label": 0, "text": 1.50}\n{"label": true, "text": null}'
    assert read(tmp_path, "a.jsonl", content) == [("1.50", "0"), ("", "true")]


def test_a_quotation_over_two_rows_does_not_join_them(tmp_path):
    assert read(tmp_path, "a.tsv", '"a\tb\nc"\td\n') == [('"a', "b"), ('c"', "d")]


def test_two_tables_are_not_two_sides(tmp_path):
    read(tmp_path, "a.tsv", TABS)
    with pytest.raises(ValueError, match="is a table"):
        text.read_pairs([tmp_path / "a.tsv"] * 2)


def test_tab_separated_pairs(tmp_path):
    (path := tmp_path / "deu.txt").write_text('Go.\tGeh.\tCC-BY 2.0\r\n\n"Hi\tHallo"\nonly\t\n')
    expected = [("Go.", "Geh."), ("", ""), ('"Hi', 'Hallo"'), ("only", "")]
    assert text.read_pairs(path, columns="1,2") == expected
    path.write_text("a\tb\nc\t\td\ne\tf\t\n\tg\nh\ti\n")
    assert text.read_pairs(path) == [("a", "b"), ("c", "d"), ("e", "f"), ("", "g"), ("h", "i")]
    path.write_text("a\tb\nno tab\n")
    with pytest.raises(ValueError, match="line 2 has no tab"):
        text.read_pairs(path)


def test_pairs_as_a_spreadsheet_quotes_them(tmp_path):
    (path := tmp_path / "sheet.tsv").write_text(
        '\ufeff"Ja,\tgut"\t"Say ""yes"""\r\nnein\tno\r\n', "utf-8"
    )
    assert text.read_pairs(path) == [("Ja, gut", 'Say "yes"'), ("nein", "no")]
