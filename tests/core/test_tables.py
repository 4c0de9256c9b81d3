import datetime

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from treatwise.core.errors import InputError
from treatwise.core.tables import read_table

CLEAN = "id,arm,score\n007,None,1.5\n010,Placébo,\n9,None,12\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


def saved(tmp_path, content, name="visits.csv"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def words(table, column, **options):
    found = table.labels(column, **options)
    return [None if code < 0 else found.names[code] for code in found.codes]


def column_of(*cells, **options):
    return read_table(pd.DataFrame({"x": cells}, dtype=object), **options)


def assert_is_the_clean_table(path, **options):
    table = read_table(path, ["id", "arm", "score"], **options)
    assert words(table, "id") == ["007", "010", "9"]
    assert words(table, "arm") == ["None", "Placébo", "None"]
    np.testing.assert_array_equal(table.numbers("score"), [1.5, np.nan, 12])


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        SEMICOLONS,
        "sep=;\n" + SEMICOLONS,
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", "|"),
        CLEAN.encode("cp1252"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", " ,\u00a0"),
        CLEAN.replace("id,arm,score", "ID,Arm,SCORE"),
        CLEAN.replace("é", "e\u0301"),
        CLEAN.replace(",\n", "\n"),
        CLEAN.replace(",\n", ",NA\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\n9", "\n\n,,\nid,arm,score\n9") + "\n\n",
        'Trial export, "final"\n\n' + CLEAN,
        CLEAN.replace("score\n", "score,note\n").replace("1.5", '1.5,"two\nlines, here"'),
        CLEAN.rstrip(),
    ],
)
def test_a_resaved_csv_reads_as_the_clean_one(tmp_path, content):
    assert_is_the_clean_table(saved(tmp_path, content))


@pytest.mark.parametrize("label", ["腹畅辩潦腹畅辩潦腹畅", "µg", "Ребе", "✅"])
def test_rare_characters_in_utf8_are_not_taken_for_another_encoding(tmp_path, label):
    assert words(read_table(saved(tmp_path, f"id,arm\n1,{label}\n"), ["arm"]), "arm") == [label]


def test_a_declared_encoding_is_used(tmp_path):
    path = saved(tmp_path, "id,arm\n1,Ребе\n".encode("cp1251"))
    assert words(read_table(path, ["arm"], encoding="cp1251"), "arm") == ["Ребе"]
    with pytest.raises(InputError, match="not in the encoding"):
        read_table(path, ["arm"], encoding="klingon")


WRITERS = {
    "xlsx": lambda frame, path: frame.to_excel(path, index=False, startrow=2),
    "parquet": lambda frame, path: frame.set_index("id").to_parquet(path),
    "dta": lambda frame, path: frame.to_stata(path, write_index=False, version=118),
    "sav": lambda frame, path: pyreadstat.write_sav(frame, path),
    "xpt": lambda frame, path: pyreadstat.write_xport(frame, path),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_every_format_reads_alike_and_refuses_a_damaged_file(tmp_path, suffix):
    frame = pd.DataFrame(
        {"id": ["007", "010", "9"], "arm": ["None", "Placébo", "None"], "score": [1.5, None, 12]}
    )
    path = tmp_path / f"visits.{suffix}"
    WRITERS[suffix](frame, path)
    assert_is_the_clean_table(path)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match=path.name):
        read_table(path, ["id"])


def test_a_workbook_gives_the_sheet_with_the_columns_and_never_picks_between_two(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"about": ["a trial"]}).to_excel(book, sheet_name="notes", index=False)
        pd.DataFrame({"id": [1], "x": [2]}).to_excel(book, sheet_name="2023")
        pd.DataFrame({"id": [1], "x": [3], "y": [4]}).to_excel(book, sheet_name="2024")
    assert read_table(path, ["id", "y"]).numbers("y") == [4]
    assert read_table(path, ["id", "x"], sheet="2023").numbers("x") == [2]
    with pytest.raises(InputError, match='"2023", "2024"'):
        read_table(path, ["id", "x"])
    with pytest.raises(InputError, match='table: "2023", "2024"'):
        read_table(path)


def test_a_labelled_spss_column_answers_to_its_words_or_its_codes(tmp_path):
    path, labels = tmp_path / "visits.sav", {"x": {1: "well", 2: "ill", 9: "refused"}}
    pyreadstat.write_sav(pd.DataFrame({"x": [1, 2, 9]}), path, variable_value_labels=labels)
    table = read_table(path, ["x"])
    assert words(table, "x", missing=["9"]) == ["well", "ill", None]
    assert words(table, "x", missing=["refused"], known=["1", "2"]) == ["1", "2", None]
    np.testing.assert_array_equal(table.numbers("x", ["refused"]), [1, 2, np.nan])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("title\n\n" + CLEAN.replace("12", "l2"), r'row 6: column "score" has "l2"'),
        (CLEAN.replace("1.5", "1,5"), "row 2: there are 4 cells"),
        (CLEAN.replace("1.5", '"1.5'), "row 2: a quotation mark"),
        (CLEAN.removesuffix("ne,12\n"), "row 4: .* cut short"),
        (CLEAN.replace("score", "scroe"), 'Did you mean "scroe"'),
        (CLEAN.replace("arm", "score"), '2 columns called "score"'),
        ("id,score\n", "no rows"),
        ("", "is empty"),
    ],
)
def test_a_fault_is_named_with_its_row(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_table(saved(tmp_path, content), ["id", "score"]).numbers("score")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1,234", "0.5"], [1234, 0.5]),
        (["1.234,5", "2.000"], [1234.5, 2000]),
        (["1,234,567", "2,000"], [1234567, 2000]),
        (["1\u202f234", "\u22123", "+4", "1E2"], [1234, -3, 4, 100]),
        ([1.234, "0,5"], [1.234, 0.5]),
    ],
)
def test_the_decimal_mark_is_learned_from_the_column(cells, expected):
    np.testing.assert_array_equal(column_of(*cells).numbers("x"), expected)


def test_a_number_with_two_readings_is_refused_until_the_mark_is_given():
    with pytest.raises(InputError, match="`decimal`"):
        column_of("1,234", "7").numbers("x")
    assert column_of("1,234", decimal=",").numbers("x") == [1.234]
    assert column_of("1,234", decimal=".").numbers("x") == [1234]


def test_a_missing_code_matches_however_it_is_spelled():
    numbers = column_of("-99.0", -99, "Refused", "4").numbers("x", ["-99", "refused"])
    np.testing.assert_array_equal(numbers, [np.nan, np.nan, np.nan, 4])


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%Y%m%d",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%y",
        "%d-%b-%Y",
        "%B %d, %Y",
        "%d%b%Y",
        "%m/%d/%Y %H:%M",
    ],
)
def test_dates_are_days_in_any_spelling_that_has_one_reading(form):
    dates = [datetime.date(2024, 2, 3), datetime.date(2024, 3, 16)]
    times = column_of(*(date.strftime(form) for date in dates)).times("x")
    assert times.are_dates
    assert times.values.tolist() == [(date - datetime.date(1970, 1, 1)).days for date in dates]


def test_day_and_month_are_never_guessed():
    table = column_of("01/02/2024", "01/03/2024")
    with pytest.raises(InputError, match="`date_format`"):
        table.times("x")
    assert np.diff(table.times("x", "%d/%m/%Y").values) == [29]
    assert np.diff(table.times("x", "%m/%d/%Y").values) == [1]
    with pytest.raises(InputError, match="nor a date like the others"):
        column_of("13/02/2024", "02/14/2024", "15/02/2024").times("x")


def test_durations_and_numbered_visits_are_times():
    assert column_of("Week 0", "week 12").times("x").values.tolist() == [0, 12]
    gaps = read_table(pd.DataFrame({"x": pd.to_timedelta([0, 36], unit="h")}))
    assert gaps.times("x").values.tolist() == [0, 1.5]
    with pytest.raises(InputError):
        column_of("day 3", "week 1").times("x")


@pytest.mark.parametrize("kind", ["period[D]", "datetime64[s]", "timestamp[us][pyarrow]", object])
def test_stored_dates_are_times_but_not_numbers(kind):
    dates = pd.Series(pd.to_datetime(["1970-01-02", "1970-02-01"])).astype(kind)
    table = read_table(pd.DataFrame({"x": dates}))
    assert table.times("x").values.tolist() == [1, 31]
    with pytest.raises(InputError, match="not a number"):
        table.numbers("x")


@pytest.mark.parametrize("name", ["scores.csv", "scores.parquet"])
def test_a_long_column_of_measurements_is_read_exactly(tmp_path, name):
    scores = np.random.default_rng(0).normal(size=100_000)
    scores[::9] = np.nan
    frame = pd.DataFrame({"id": 1, "x": scores})
    (frame.to_csv if name.endswith("csv") else frame.to_parquet)(tmp_path / name, index=False)
    np.testing.assert_array_equal(read_table(tmp_path / name, ["id", "x"]).numbers("x"), scores)


def test_labels_are_text_in_natural_order():
    found = column_of("dose 10", 1.0, "1", "dose 2", 1, "0001").labels("x")
    assert list(found.names) == ["0001", "1", "dose 2", "dose 10"]
    assert found.codes.tolist() == [3, 1, 1, 2, 1, 0]
    assert words(column_of("NA", "b"), "x", known=["NA"]) == ["NA", "b"]
