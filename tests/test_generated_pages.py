"""If one of these fails, run `make docs`."""

import pytest

from benchmarks import records
from raywm.experiments.shipped import measured, shipped
from scripts import api_reference, listing, results_page


def test_the_python_reference_follows_the_docstrings():
    assert api_reference.PAGE.read_text() == api_reference.page()


@pytest.mark.parametrize("page", results_page.PAGES, ids=lambda page: page.name)
def test_the_figures_agree_with_the_records(page):
    assert page.read_text() == results_page.filled(page)


def test_the_list_of_experiments_agrees_with_the_records():
    assert listing.MEASURED.read_text() == listing.text()


def test_each_shipped_experiment_has_a_result_or_an_estimate():
    assert [name for name, summary in shipped().items() if name not in measured() and "Estimate:" not in summary] == []


def test_each_record_stands_once_on_the_results_page():
    page = results_page.PAGES[1].read_text()
    tables = [name for found in results_page.BLOCK.finditer(page) for name in found[2].partition(" | ")[0].split()]
    shown = tables + results_page.LINK.findall(page)
    assert sorted(shown) == sorted(path.stem for path in records.FOLDER.glob("*.json"))
