import raywm
from benchmarks import features


def test_a_made_up_search_opens_with_all_its_trials_and_rows(tmp_path):
    source = raywm.launch(features.ONCE | features.EXPERIMENTS["small"], out=tmp_path / "small")
    features.make_up(source, tmp_path / "many", configurations=2, rows=50)
    run = raywm.open_run(tmp_path / "many")
    assert [len(entry["trials"]) for entry in run.ranking()] == [5, 5]
    assert run.metrics["iteration"].to_pylist() == list(range(1, 51)) * 10
