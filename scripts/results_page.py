"""Fills in the measured tables of the docs from benchmarks/records: python -m scripts.results_page

A page asks for the table of one or more records with `<!-- record: NAME ... -->`, followed by `<!-- end -->`.
With `<!-- record: NAME ... | HEADING -->`, that column of each stands side by side, after the first record's labels.
The README asks for its results with `<!-- headlines -->`.
"""

import re
from collections import defaultdict
from itertools import takewhile
from pathlib import Path

from scripts import headlines, listing, measured

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "docs" / "results.md"]
BLOCK = re.compile(r"(<!-- record: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)
LINK = re.compile(r"benchmarks/records/([\w-]+)\.json")
UNSHOWN = re.compile(r" workers=0 resources.threads=1| --out runs/\w+")  # The page says once how to use one core.
USUAL_PROCESSOR = "AMD EPYC"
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


def _seeds_side_by_side(rows: list[dict]) -> list[dict]:
    """Rows that agree in the columns before "Seed" become one, whose cells list the values that differ."""
    if not rows or "Seed" not in rows[0]:
        return rows
    labels = list(takewhile("Seed".__ne__, rows[0]))
    groups = defaultdict(list)
    for row in rows:
        groups[*(row[label] for label in labels)].append(row)
    return [{heading: _listed([row[heading] for row in group]) for heading in group[0]} for group in groups.values()]


def _listed(values: list) -> str:
    return "; ".join(map(_cell, values if len(set(values)) > 1 else values[:1]))


def _source(name: str) -> str:
    record = measured.read(name)
    processor = re.sub(r"\(R\)| Processor @ \S*GHz", "", record["processor"])
    machine = processor + (f", and {record['gpu']}" if "gpu" in record else "")
    arguments = record["command"].removeprefix("python -m benchmarks.")
    command = f"`{UNSHOWN.sub('', arguments)}`"
    return command if machine == USUAL_PROCESSOR else f"{command} ({machine})"


def _columns_side_by_side(names: list[str], heading: str) -> list[dict]:
    """Each is headed by the end of its record's name."""
    rows = [{key: row[key] for key in takewhile(heading.__ne__, row)} for row in measured.read(names[0])["table"]]
    for name in names:
        for row, value in zip(rows, measured.column(name, heading), strict=True):
            row[name.rpartition("-")[2].upper()] = value
    return rows


def _block(request: str) -> str:
    listed, _, heading = request.partition(" | ")
    names = listed.split()
    if heading:
        rows = _columns_side_by_side(names, heading)
    else:
        rows = [row for name in names for row in measured.read(name).get("table") or measured.seed_rows(name)]
    sources = dict.fromkeys(map(_source, names))  # One command can write several records.
    return markdown(_seeds_side_by_side(rows)) + "\n" + ";\n".join(sources) + ".\n"


def _headlines() -> str:
    return "".join(f"- {sentence}\n" for sentence in headlines.sentences()) + "\n" + markdown(headlines.score_rows())


def filled(page: Path) -> str:
    text = BLOCK.sub(lambda found: found[1] + _block(found[2]) + found[3], page.read_text())
    return HEADLINES.sub(lambda found: found[1] + _headlines() + found[2], text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(filled(page))
    listing.write()
