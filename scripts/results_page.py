"""Fills in the measured tables of the docs from benchmarks/records: python -m scripts.results_page

A page asks for the table of one or more records with `<!-- record: NAME ... -->`, followed by `<!-- end -->`.
The README asks for its results with `<!-- headlines -->`.
"""

import re
from pathlib import Path

from scripts import headlines, listing, measured

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "docs" / "results.md"]
BLOCK = re.compile(r"(<!-- record: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)
HEADLINES = re.compile(r"(<!-- headlines -->\n).*?(<!-- end -->)", re.DOTALL)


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


def _source(name: str) -> str:
    record = measured.read(name)
    machine = record["processor"] + (f", and {record['gpu']}" if "gpu" in record else "")
    return f"`{record['command']}` at commit {record['commit']}, on {machine}.\n"


def _block(names: list[str]) -> str:
    rows = [row for name in names for row in measured.read(name).get("table") or measured.seed_rows(name)]
    sources = list(dict.fromkeys(map(_source, names)))  # One command can write several records.
    bullet = "- " if sources[1:] else ""
    return markdown(rows) + "\n" + "".join(bullet + source for source in sources)


def _headlines() -> str:
    return "".join(f"- {sentence}\n" for sentence in headlines.sentences()) + "\n" + markdown(headlines.score_rows())


def filled(page: Path) -> str:
    text = BLOCK.sub(lambda found: found[1] + _block(found[2].split()) + found[3], page.read_text())
    return HEADLINES.sub(lambda found: found[1] + _headlines() + found[2], text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(filled(page))
    listing.write()
