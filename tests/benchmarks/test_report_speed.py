import raywm
from benchmarks import report_speed


def test_a_lengthened_run_opens_with_all_its_rows(tmp_path):
    report_speed.long_run(tmp_path / "run", "ars", seed=0, rows=50)
    assert raywm.open_run(tmp_path / "run").metrics["iteration"].to_pylist() == list(range(1, 51))
