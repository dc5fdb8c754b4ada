"""Table formats, dialects, headers and columns."""

import contextlib
import csv
import gzip
import io
import json
import re
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sentiment_search import UserError
from sentiment_search.data.labels import choose_class_names
from sentiment_search.data.sources.base import SourceTexts
from sentiment_search.data.tables.columns import ColumnSpec
from sentiment_search.data.tables.formats import read_chunks
from sentiment_search.data.tables.notes import ReadNotes
from sentiment_search.data.tables.rows import TableReader
from sentiment_search.study import limits

ROWS = [
    ["Loved it, really; would go again.", "1"],
    ["NA", "0"],
    ["null", "0"],
    ['"Great" they said. È così così', "1"],
    ["Two lines,\n\nand more", "0"],
    ['A 12" dud', "0"],
    ["Worth every cent", "1"],
]
HEADER = ["text", "label"]


def format_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def create_reader(content, name="a.csv", encoding="utf-8", **names):
    if content is not None:
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    columns = ColumnSpec(**names)
    return TableReader(Path(name), columns, columns.roles, encoding)


def list_rows(reader):
    return SourceTexts.from_readers([reader]).train.to_numpy().tolist()


def read_rows(*arguments, **options):
    return list_rows(create_reader(*arguments, **options))


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize(
    "rows",
    [
        [HEADER, *ROWS],
        ROWS,
        [[" TEXT ", "Label"], *ROWS],
        [["Testo", "Voto"], *ROWS],
        [["Reviews, spring"], ["Made by", "the shop"], [], ["Review", "Sentiment"], *ROWS],
        [["Recensioni", ""], ["", ""], ["Testo", "Voto"], *ROWS],
        [["Our reviews"], *ROWS],
        [[], HEADER, ["", ""], *ROWS[:3], [" "], HEADER, *ROWS[3:], []],
        [["", "voto", "testo"], *([n, label, text] for n, (text, label) in enumerate(ROWS))],
        [[0, 1], *ROWS],
        [["What did you think of your stay?", "Would you come again?"], *ROWS],
    ],
)
def test_rows_are_independent_of_dialect_and_header_layout(rows, delimiter):
    text = format_csv(rows, delimiter=delimiter)
    assert read_rows(text) == read_rows("\ufeff" + text.replace("\n", "\r\n")) == ROWS
    assert read_rows(format_csv(rows, delimiter=delimiter, quoting=csv.QUOTE_ALL)) == ROWS


@pytest.mark.parametrize(
    "quoted_texts",
    [['"Great" film'], ['"Never closed'], ['"Opens', 'closes"'], ['"Quoted"', 'a 12" dud']],
)
@pytest.mark.parametrize("column_step", [1, -1])
def test_unbalanced_tsv_quotes_are_literal_even_after_the_sample(quoted_texts, column_step):
    rows = [[text, "1"] for text in ["plain"] * 1100 + quoted_texts + ["last"]]
    assert (
        read_rows("\n".join("\t".join(row[::column_step]) for row in [HEADER, *rows]), "a.tsv")
        == rows
    )


def test_all_formats_yield_equal_rows():
    numeric_rows = [[text, float(label)] for text, label in ROWS]
    frame = pd.DataFrame(numeric_rows, columns=HEADER)
    frame.to_parquet("a.parquet")
    frame.to_json("a.jsonl", orient="records", lines=True)
    frame.to_json("a.json", orient="records", indent=2)
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet()
    for row in [["Reviews"], [], [None, *HEADER], *([None, *row] for row in numeric_rows)]:
        sheet.append(row)
    book.save("a.xlsx")
    for name in ("a.parquet", "a.jsonl", "a.json", "a.xlsx"):
        assert read_rows(None, name) == ROWS
    assert list_rows(TableReader(frame, ColumnSpec(), HEADER, "utf-8")) == ROWS
    list_rows(workbook := create_reader(None, "a.xlsx"))
    assert 'sheet "Sheet1" is assumed' in workbook.notes.messages[0]
    content = format_csv([HEADER, *ROWS])
    assert read_rows(gzip.compress(content.encode()), "a.CSV.gz") == ROWS
    assert read_rows(content.encode("cp1252"), encoding="cp1252") == ROWS
    book.copy_worksheet(sheet)
    book.save("a.xlsx")
    with pytest.raises(UserError, match="several sheets"):
        read_rows(None, "a.xlsx")


def test_data_row_with_a_known_column_name_is_not_a_header():
    rows = [
        ["They made me wait for a whole hour, twice.", "angry"],
        ["Review", "angry"],
        ["Fine", "content"],
        ["Good", "content"],
    ]
    assert read_rows(format_csv(rows)) == read_rows(format_csv([["Frase", "Umore"], *rows])) == rows


def test_header_may_equal_a_class_name():
    rows = [["See you at noon", "ham"], ["Win a prize", "spam"], ["Call me back", "ham"]]
    content = format_csv([[" Message ", "spam"], *rows], delimiter="\t")
    assert read_rows(content) == read_rows(content, label="spam") == rows
    content = content.replace(" Message ", "sms")
    assert read_rows(content, label="spam") == read_rows(content, text="sms") == rows
    assert list_rows(reader := create_reader(content)) == [["sms", "spam"], *rows]
    assert "line 1 is assumed to be a text, not a header" in reader.notes.messages[0]


@pytest.mark.parametrize("first_text", ["review", "Text", "message"])
def test_first_text_that_is_a_column_name_is_reported_and_kept_with_column_numbers(first_text):
    rows = [[first_text, "pos"], ["It broke at once", "neg"], ["A fine bright lamp", "pos"]]
    assert list_rows(reader := create_reader(format_csv(rows))) == rows[1:]
    assert "line 1 is assumed to be the header" in reader.notes.messages[0]
    assert read_rows(format_csv(rows), text="1", label="2") == rows


def test_ambiguous_header_is_reported_when_all_rows_are_kept():
    Path("a.csv").write_text("text,pos\nIt broke at once,neg\nA fine bright lamp,pos\n")
    for names, row_count, role in [([], 2, "the header"), (["1"], 3, "a text")]:
        notes = ReadNotes("a.csv")
        [chunk] = read_chunks(Path("a.csv"), notes, names, keep_all_rows=True)
        assert len(chunk) == row_count
        assert f"line 1 is assumed to be {role}" in notes.messages[0]


@pytest.mark.parametrize("preamble", ["", "Review\n", "Our texts\ntext\n"])
def test_single_column_keeps_its_commas_and_all_rows(preamble):
    Path("a.csv").write_text(preamble + 'Fine, really\ncomment\n"Two\nlines"\nDull; long\n')
    rows = list_rows(TableReader(Path("a.csv"), ColumnSpec(), ["text"], "utf-8"))
    assert rows == [["Fine, really"], ["comment"], ["Two\nlines"], ["Dull; long"]]


def test_columns_are_selected_by_name_or_number():
    rows = [[f"p{n % 2}", label, text] for n, (text, label) in enumerate(ROWS)]
    with_header = format_csv([["Product id", "Stars", "Body"], *rows])
    expected = [row[::-1] for row in rows]
    assert read_rows(with_header, label="stars", group="product_id") == expected
    assert read_rows(format_csv(rows), text="3", label="2", group="1") == expected
    with pytest.raises(UserError, match=r'no column "review"\. It has no header'):
        read_rows(format_csv(ROWS), text="review")


def test_rows_without_a_text_or_a_label_are_counted():
    records = [{"text": "a"}, {"text": "b \ud83d", "label": True}, {"text": None, "label": 1}]
    reader = create_reader("\n".join(map(json.dumps, [*records, {"label": "x"}])), "a.jsonl")
    assert list_rows(reader) == [["b ?", "true"]]
    assert reader.notes.messages == [
        "Excluded from a.jsonl because the text is missing: 2 (line 3, 4).",
        "Excluded from a.jsonl because the label is missing: 1 (line 1).",
    ]


@pytest.mark.parametrize(
    ("content", "notes"),
    [
        ("text,label\nA fine lamp,1\n", []),
        ('text,label\n"Two lines\nof one text, truly",1\n', []),
        ('text,label\n"Dear Sir, hello\nthanks, twice",1\n', []),
        ('text,label\n"Dear Sir, hello\nthanks",1\n', []),
        ('text, label\n"Opens, 1\ncloses 12", 0\n', ["inside a quoted text: 1 (line 3)"]),
        (
            "Our reviews\nMay\nreview,label\nFine,1\nreview,label\nDull,0\n",
            [
                'column "review" is assumed to be the text',
                "preceding the table: 2 (line 1, 2)",
                "header: 1 (line 5)",
            ],
        ),
        (
            "v1,v2,,\na,It was fine,,\nb,It broke, and then, it burnt\na,It works,,\nb,It died,,\n",
            [
                "line 1 is assumed to be the header",
                '"v2" is',
                '"v1" is',
                "unnamed columns: 1 (line 3)",
            ],
        ),
        (
            'text,label\n"Opens,1\nplain,0\nplain too,1\ncloses 12",0\nlast,1\n',
            ["look like rows, but are inside a quoted text: 3 (line 3, 4, 5)"],
        ),
    ],
)
def test_assumptions_and_irregular_rows_are_reported(content, notes):
    list_rows(reader := create_reader(content))
    assert len(reader.notes.messages) == len(notes)
    for message, expected in zip(reader.notes.messages, notes, strict=True):
        assert expected in message


def test_token_lists_are_joined_with_spaces():
    frame = pd.DataFrame({"text": [["a", '"fine"', "lamp"], [], None, ["é"]], "label": "1"})
    frame.to_json("a.jsonl", orient="records", lines=True)
    frame.to_parquet("a.parquet")
    expected = [['a "fine" lamp', "1"], ["é", "1"]]
    assert read_rows(None, "a.jsonl") == read_rows(None, "a.parquet") == expected
    truncated_emoji = json.dumps(["a", "\ud83d"])
    assert read_rows(format_csv([HEADER, [truncated_emoji, "1"]])) == [["a ?", "1"]]
    for texts in (["[deleted]", "[removed]"], ["[1]", "[2]"], ['["a"]', "plain"]):
        rows = [[text, "1"] for text in texts]
        assert read_rows(format_csv([HEADER, *rows])) == rows


def test_nested_label_field_raises_an_error_that_names_the_cause():
    content = json.dumps([{"text": "a", "verdict": {"tone": tone}} for tone in ("pos", "neg")])
    with pytest.raises(UserError, match=r'no column "verdict\.tone"\. Nested fields are not read'):
        read_rows(content, "a.json", label="verdict.tone")
    with pytest.raises(UserError, match="labels are JSON objects"):
        choose_class_names(pd.Series([label for _, label in read_rows(content, "a.json")]))


def test_unused_nested_fields_are_ignored():
    record = {"text": "a", "label": 1, "entities": [{"start": 0}]}
    assert read_rows(json.dumps(record), "a.jsonl") == [["a", "1"]]


def test_fasttext_format_is_parsed():
    content = "__label__pos A fine, bright lamp\r\n\n__label__neg , It broke\n"
    expected = [["A fine, bright lamp", "pos"], ["It broke", "neg"]]
    assert read_rows(content, "a.txt") == read_rows("\ufeff" + content, "a.train") == expected


@pytest.mark.parametrize("delimiter", [" ", "\t", " , "])
@pytest.mark.parametrize("title", ["Reviews, spring\nMade by the shop\n\n", "Reviews\t\n"])
def test_fasttext_title_rows_are_excluded_and_reported(title, delimiter):
    rows = [[f"lamp {n}", label] for n, label in enumerate(["pos", "neg"] * 3)]
    content = title + "".join(f"__label__{label}{delimiter}{text}\n" for text, label in rows)
    assert list_rows(reader := create_reader(content, "a.txt")) == rows
    assert re.search(r"label is missing: . \(line 1", reader.notes.messages[-1])


@pytest.mark.parametrize("delimiter", ",\t")
def test_table_with_a_header_and_fasttext_labels_is_not_fasttext(delimiter):
    rows = [[f'A "fine" lamp, {n}', f"__label__{n % 2}"] for n in range(6)]
    table = [["Voto", "Testo"], *(row[::-1] for row in rows)]
    assert read_rows(format_csv(table, delimiter=delimiter)) == rows
    rows = [["It printed\n__label__1 twice", "0"], *ROWS]
    assert read_rows(format_csv([HEADER, *rows], delimiter=delimiter)) == rows


def test_fasttext_label_may_contain_spaces_only_in_a_tab_delimited_label_column():
    rows = [[f"lamp {n}", label] for n, label in enumerate(["very pos", "very neg", "pos"] * 2)]
    content = "".join(f"__label__{label}\t{text}\n" for text, label in rows)
    assert read_rows(content + "__label__neg no tab") == [*rows, ["no tab", "neg"]]
    rows = [[f"title {n}\tbody", "pos"] for n in range(6)]
    assert read_rows("".join(f"__label__{label} {text}\n" for text, label in rows)) == rows


@pytest.mark.parametrize("label_delimiter", [" ", ",", " , "])
@pytest.mark.parametrize("text_delimiter", " \t")
def test_fasttext_line_with_several_labels_is_rejected(label_delimiter, text_delimiter):
    prefixes = [
        f"__label__pos{label_delimiter}__label__urgent",
        *["__label__pos", "__label__neg"] * 3,
    ]
    reader = create_reader("".join(f"{prefix}{text_delimiter}lamp\n" for prefix in prefixes))
    rows = SourceTexts.from_readers([reader]).train
    assert set(rows["text"]) == {"lamp"}
    with pytest.raises(UserError, match=r"several labels, such as .*pos.*urgent"):
        choose_class_names(rows["label"])


def test_na_is_missing_among_numeric_labels_and_a_class_otherwise():
    assert read_rows("text,label\na,1\nb,NA\nc,#DIV/0!\n") == [["a", "1"]]
    assert read_rows("text,label\na,EU\nb,NA\nc,NaN\n") == [["a", "EU"], ["b", "NA"]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "text,text,label\na,b,c\n", 'more than one column "text"'),
        ("a.csv", "text,stars,shop\na,1,x\nb,1,x\n", '"stars", "shop" could each be the label'),
        ("a.csv", "pros,cons,label\nvery light,too loud,1\n", '"cons" could each be the text'),
        ("a.csv", "text\nfine, really\n", "a single column.* Supported formats"),
        ("a.txt", "A fine lamp .@pos\nA poor fan .@neg\n", "a single column"),
        (
            "a.tsv",
            "Target\tTweet\tStance\n" + "oil\tSo it goes\tFOR\n" * 4,
            '"Target", "Stance" could',
        ),
        (
            "a.csv",
            'pos;Fine lamp\nneg;"Poor"-ish fan\npos;Good\n',
            "invalid quoting, from line 2",
        ),
        ("a.json", '{"text": {"0": "a"}, "label": {"0": 1}}', 'one object.*orient="records"'),
        ("a.json", '{\n "train": [\n ["a", 1]\n ]\n}', 'one object with the nested field "train"'),
        ("a.json", '{"title": "x", "items": [{"text": "a", "label": 1}]}', 'nested field "items"'),
        ("a.csv", "text,label\nwell, fine,good\n", "line 2: 3 fields"),
        ("a.csv", 'text,label\nfine,1\n"cut short,1\nmore,0\n', "from line 3"),
        ("a.csv", "text,label\n", "no usable rows"),
        (
            "a.csv",
            "text,label\nfine,\n",
            "no usable rows. Excluded from a.csv because the label is missing",
        ),
        ("a.csv", "", "is empty"),
        ("a.csv", "text,label\né,a\n".encode("latin-1"), "encoding = "),
        ("a.csv", "text,label\na,b\n".encode("utf-16-le"), "encoding = "),
        ("a.csv.gz", gzip.compress(b"text,label\na,b\n")[:-9], "truncated"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": ', "line 2"),
        ("a.parquet", "text,label\n", "cannot be read as Parquet"),
        ("a.xlsx", "text,label\n", "cannot be read as a workbook"),
    ],
)
def test_invalid_file_raises_a_specific_error(name, content, message):
    with pytest.raises(UserError, match=message):
        read_rows(content, name)


def test_source_or_text_over_the_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(limits, "MAX_SOURCE_BYTES", 1000)
    with pytest.raises(UserError, match="exceeds the size limit"):
        read_rows(gzip.compress(format_csv([HEADER, *ROWS * 20]).encode()), "a.csv.gz")
    monkeypatch.setattr(limits, "MAX_TEXT_CHARACTERS", 10)
    with pytest.raises(UserError, match="line 1: the text exceeds the limit"):
        read_rows(json.dumps({"text": "a" * 11, "label": 1}), "a.jsonl")


@settings(max_examples=200)
@given(
    st.lists(st.text('ab ,;\t|"\n\u2028é', min_size=1).map(str.strip).filter(bool), min_size=1),
    st.sampled_from(",;\t|"),
    st.sampled_from([1, -1]),
)
def test_arbitrary_texts_round_trip(texts, delimiter, column_step):
    # With a tab on each of its lines, a text is ambiguous with two rows that have literal quotes.
    rows = [[text.replace("\t", "a") if "\n" in text else text, "1"] for text in texts]
    assert (
        read_rows(format_csv([row[::column_step] for row in [HEADER, *rows]], delimiter=delimiter))
        == rows
    )


@settings(max_examples=200)
@given(
    st.lists(st.sampled_from([*'a1 ,;\t"\n\r\0{}[]:', "text", "label", '{"text":', "\udcff"])),
    st.sampled_from(["a.csv", "a.tsv", "a.jsonl"]),
)
def test_arbitrary_file_yields_complete_rows_or_a_user_error(fragments, name):
    with contextlib.suppress(UserError):
        rows = read_rows("".join(fragments).encode(errors="surrogateescape"), name)
        assert rows
        assert all(text and label for text, label in rows)


@pytest.mark.parametrize("delimiter", ",\t")
@pytest.mark.parametrize("text", ["a" * 21, "two\nlines" * 3])
def test_delimited_text_over_the_limit_is_not_reported_as_invalid_quoting(
    monkeypatch, text, delimiter
):
    monkeypatch.setattr(limits, "MAX_TEXT_CHARACTERS", 20)
    with pytest.raises(UserError, match="line 3: the text exceeds the limit of 20 characters"):
        read_rows(format_csv([HEADER, ["fine", 1], [text, 0]], delimiter=delimiter))
