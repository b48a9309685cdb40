"""Fills in the measured tables of the docs from benchmarks/records: python -m scripts.results_page

A page asks for a record's table with `<!-- record: NAME -->`, followed by `<!-- end -->`.
"""

import json
import re
from pathlib import Path

from benchmarks.records import FOLDER

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "docs" / "results.md"]
BLOCK = re.compile(r"(<!-- record: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)


def read(name: str) -> dict:
    return json.loads((FOLDER / f"{name}.json").read_text())


def _cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return f"{value:,}".replace("-", "−")
    return str(value)


def markdown(rows: list[dict]) -> str:
    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    lines = [headings, *([_cell(row.get(heading)) for heading in headings] for row in rows)]
    head, *body = (f"| {' | '.join(line)} |" for line in lines)
    return "\n".join([head, "|---" * len(headings) + "|", *body]) + "\n"


def _block(name: str) -> str:
    record = read(name)
    machine = record["processor"] + (f", and {record['gpu']}" if "gpu" in record else "")
    return f"{markdown(record['table'])}\n`{record['command']}` at commit {record['commit']}, on {machine}.\n"


def filled(page: Path) -> str:
    return BLOCK.sub(lambda found: found[1] + _block(found[2]) + found[3], page.read_text())


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(filled(page))
