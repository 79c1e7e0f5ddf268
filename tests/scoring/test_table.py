import csv

from pitqmm.scoring.table import write_table


def test_write_table_has_main_cause_and_causes_columns(tmp_path):
    record = {"file": "=é.ply", "score": 2.75, "level": "fair", "probabilities": {"poor": 0.25, "fair": 0.75}}
    record["causes"] = [{"name": "too sparse", "cost": 1.5, "amount": "9,000 points"}, {"name": "holes", "cost": 0.35}]
    write_table(tmp_path / "scores.csv", [record, {"file": "b.ply", "error": "b.ply: truncated,\nat byte 3"}])
    row, error_row = csv.DictReader((tmp_path / "scores.csv").read_text("utf-8-sig").splitlines(keepends=True))
    assert (row["main_cause"], row["causes"]) == ("too sparse", "too sparse (-1.5): 9,000 points; holes (-0.3)")
    assert (error_row["score"], error_row["error"]) == ("", "b.ply: truncated,\nat byte 3")
