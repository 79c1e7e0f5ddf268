import datetime
import logging

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pitqmm.common.errors import PitqmmError
from pitqmm.ratings.cells import write_csv
from pitqmm.ratings.scale import Scale
from pitqmm.ratings.sheet import FILE, Rating, read_scores
from pitqmm.ratings.table import Column, read_table

EXPECTED = [Rating("a 1.ply", 3.5, "café"), Rating("b.ply", 2.125, "007")]
ROWS = [["file", "score", "content"], ["a 1.ply", 3.5, "café"], ["b.ply", 2.125, "007"]]

SAVED = {
    "clean": "file,score,content\na 1.ply,3.5,café\nb.ply,2.125,007\n",
    "windows": "\ufefffile,score,content\r\na 1.ply,3.5,café\r\nb.ply,2.125,007",
    "old mac": "file,score,content\ra 1.ply,3.5,café\rb.ply,2.125,007\r",
    "decimal commas": "sep=;\nfile;score;content\na 1.ply;3,5;café\nb.ply;2,125;007\n",
    "quoted": '"file";"score";"content"\n"a 1.ply";"3.5";"café"\n"b.ply";"2.125";"007"\n',
    "tabs": "file\tscore\tcontent\na 1.ply\t3.5\tcafé\nb.ply\t2.125\t007\n",
    "typed": 'File Name , MOS (1-5), CONTENT\n "a 1.ply", 3.50 , café\nb.ply,2125e-3,007 \n',
    "title": "Model\nStudy 3, spring\n\nfile,score,content\n,,\na 1.ply,3.5,café\n\nb.ply,2.125,007\n,,\n",
    "other columns": ",content,name,mos,path,\n0,café,one,3.5,a 1.ply,\n1,007,two,2.125,b.ply,\n",
    "joined": "file,score,content\na 1.ply,3.5,café\nfile,score,content\nb.ply,2.125,007\n",
    "totals": "file,score,content\na 1.ply,3.5,café\nb.ply,2.125,007\nTotal,5.625,\nMean:,2.8,\n",
    "vague": "name,quality,rating CI,source,file size\na 1.ply,3.5,0.1,café,7\nb.ply,2.125,0.2,007,8\n",
    "clear beside vague": "file,MOS,quality,MOS z,content,object\na 1.ply,3.5,1,0,café,x\nb.ply,2.125,2,1,007,y\n",
    "count of votes": "file,score,content,votes\na 1.ply,3.5,café,30\nb.ply,2.125,007,29\n",
}

FAULTS = {
    "": "is empty",
    "file,score\n": "no rows under the header",
    "a.ply,3\nb.ply,4\n": "no header row names the file column .* and the score column",
    "file,grade\na.ply,3\n": "'grade'.*--column score=",
    "file,score,MOS\na.ply,3,4\n": "'score' and 'MOS' could each be",
    "file,object,quality,Subjective score,source\na.ply,a,1,4,lab\n": (
        "'quality' and 'Subjective score' could each be the score column; 'object' and 'source' could each be"
    ),
    "file,score,HumanRating\na.ply,3,4\n": "'score' and 'HumanRating' could each be",
    "file,mean,MOS_z\na.ply,3,4\n": "'mean' and 'MOS_z' could each be",
    "name,distorted_file,MOS\na,a_q1.ply,4\n": "'name' and 'distorted_file' could each be the file",
    "file,score\na.ply,3,5\n": "row 2: 3 cells under 2 headings",
    "file;score\na.ply;1,234\n": "row 2: '1,234' could be 1.234 or 1234",
    "file;score\na.ply;3,5\nb.ply;1.234\n": "row 3: '1.234' could be",
    "file,score\n\na.ply,n/a\n": "row 3: 'a.ply' has no score",
    "file,score\n,3\n": "row 2: no file name",
    "file,score\na.ply,inf\n": "'inf' is not a plain number",
    "file,score\na.ply,1e999\n": "'1e999' is not a plain number",
    "file,score\na.ply,35%\n": "'35%' is not a plain number",
    'file,score\na.ply,3\n"b.ply,4\nc.ply,5\n': "row 3: .*quotation marks",
    "file,score\na.ply,35\n": "score 35 is outside the scale",
    "file,score,votes\na.ply,1,0 2\n": "vote 0 is outside the scale",
    "file,score,std\na.ply,3,-1\n": "never negative",
}


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "scores.csv").write_bytes(text.encode(encoding))
        return tmp_path / "scores.csv"

    return save


@pytest.fixture
def workbook(tmp_path):
    def save(merge=None, hidden=(), **sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            sheet.sheet_state = "hidden" if name in hidden else "visible"
            for row in rows:
                sheet.append(row)
            if merge:
                sheet.merge_cells(merge)
        book.save(tmp_path / "scores.XLSX")
        return tmp_path / "scores.XLSX"

    return save


@pytest.mark.parametrize("form", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(saved, form):
    assert read_scores(saved(SAVED[form])) == EXPECTED


@pytest.mark.parametrize("text", FAULTS)
def test_a_fault_is_named(saved, text):
    with pytest.raises(PitqmmError, match=f"scores.csv.*{FAULTS[text]}"):
        read_scores(saved(text), scale=Scale(low=1, high=5))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_refused(saved, encoding):
    with pytest.raises(PitqmmError, match="save it as 'CSV UTF-8'"):
        read_scores(saved(SAVED["clean"], encoding))


def test_an_absent_or_broken_file_is_named(tmp_path):
    with pytest.raises(PitqmmError, match="No such file"):
        read_scores(tmp_path / "scores.xlsx")
    (tmp_path / "scores.xlsx").write_text("file,score\n")
    with pytest.raises(PitqmmError, match="not a readable workbook"):
        read_scores(tmp_path / "scores.xlsx")


def test_the_user_can_name_or_switch_off_columns(saved):
    path = saved("id,content,score,MOS,std\n1,a.ply,9,3,high\n")
    columns = {"file": "Content", "score": "mos", "spread": ""}
    assert read_scores(path, columns=columns) == [Rating("a.ply", 3)]
    with pytest.raises(PitqmmError, match=r"the content column \(object\)"):
        read_scores(path, columns=columns | {"content": "object"})
    with pytest.raises(PitqmmError, match="'mos' is not a column"):
        read_scores(path, columns={"mos": "MOS"})


def test_the_columns_used_are_always_said(saved, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("pitqmm"), "handlers", [caplog.handler])
    with caplog.at_level(logging.INFO, "pitqmm"):
        read_scores(saved("Name,MOS,MOS (z),src\na.ply,3,0,a\n"), columns={"score": "MOS"})
        read_scores(saved("file,obs1,obs2,obs3\na.ply,3,4,5\n"))
    assert "reading file from 'Name', score from 'MOS', content from 'src'\n" in caplog.text
    assert "votes, whose mean is the score, from 'obs1' to 'obs3'" in caplog.text


@pytest.mark.parametrize("cell", ["4 5 3", "4;5;3", "4,5,3", "[4, 5, 3]", "4,0 5,0 3,0"])
def test_votes_in_one_cell(saved, cell):
    assert read_scores(saved(f'file,votes\na.ply,"{cell}"\n')) == [Rating("a.ply", 4, votes=(4, 5, 3))]


def test_votes_in_a_column_for_each_observer(saved):
    path = saved("file,MOS,SD,Subject 1,Subject 2,Subject 3\na.ply,4.1,0.5,4,,5\n")
    assert read_scores(path) == [Rating("a.ply", 4.1, spread=0.5, votes=(4, 5))]


def test_a_workbook_gives_the_one_sheet_that_holds_scores(workbook):
    observers, other = [["name", "age"], ["Ann", 30]], [["file", "score"], ["c.ply", 1]]
    placed = [["Study 3"], [], *([None, *row] for row in ROWS)]
    assert read_scores(workbook(people=observers, data=placed, copy=ROWS, old=other, hidden=["old"])) == EXPECTED
    path = workbook(data=ROWS, other=other)
    with pytest.raises(PitqmmError, match="'data', 'other' hold different tables"):
        read_scores(path)
    assert read_scores(path, sheet="Data") == EXPECTED
    with pytest.raises(PitqmmError, match="the sheets are data, other"):
        read_scores(path, sheet="third")


def test_merged_cells_and_numbers_as_names(workbook):
    path = workbook(data=[["content", "file", "MOS"], [7, 1, 3], [None, 2, "4.5"]], merge="A2:A3")
    assert read_scores(path) == [Rating("1", 3, "7"), Rating("2", 4.5, "7")]


def test_a_score_that_excel_made_a_date_is_refused(workbook):
    with pytest.raises(PitqmmError, match="sheet 'data', row 2: '2024-05-03' is not a plain number"):
        read_scores(workbook(data=[["file", "score"], ["a.ply", datetime.date(2024, 5, 3)]]))


def test_written_text_is_never_a_formula_and_numbers_stay_numbers(tmp_path):
    write_csv(tmp_path / "out.csv", ["file", "=x"], [["=1+1", -1.5], ["-a", np.float64(2)], ["@b", None], ["+c", 3]])
    assert (tmp_path / "out.csv").read_text().split() == ["file,'=x", "'=1+1,-1.5", "'-a,2.0", "'@b,", "'+c,3"]


NAMES = st.text("=+-@' \t\r\n\",;|aé1", max_size=8).map(str.rstrip).filter(bool)


@given(rows=st.lists(st.tuples(NAMES, st.floats(allow_nan=False, allow_infinity=False)), min_size=1, max_size=8))
def test_what_is_written_reads_back(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    write_csv(path, ["file", "value"], rows)
    table = read_table(path, [FILE, Column("value")])
    assert list(zip(table.texts("file"), table.numbers("value"), strict=True)) == rows


def test_the_real_votes_of_wpc(reference):
    ratings = read_scores(reference / "data/labels/folds/clip-pcqa/wpc_data_info/total_raw_score.csv")
    assert len(ratings) == 740 + 20  # with the references
    assert ratings[0].votes[:3] == (87, 86, 70)
    assert max(len(rating.votes) for rating in ratings) == 30
