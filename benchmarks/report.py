"""Turns measured rows into Markdown tables and a chart, and puts them into the docs."""

import os
import re
from pathlib import Path

import snodes as sn
from snodes.runtime.session import session

DOCS = Path(__file__).parents[1] / "docs"


def milliseconds(seconds):
    return "" if seconds is None else f"{seconds * 1e3:.3g}" if seconds < 0.1 else f"{seconds * 1e3:,.0f}"


def megabytes(size):
    return "" if size is None else f"{size / 1e6:,.0f}"


def verdict(ratio, target):
    if ratio is None:
        return {"Ratio": "", "Target": ""}
    return {"Ratio": f"{ratio:.1f}x", "Target": f"{target:g}x" + " (missed)" * (ratio < target)}


def at_most(figure, most, unit):
    return f"{most:g}{unit}" + " (missed)" * (figure > most)


def failure(name, error):
    return {"Case": name, "Its last words": str(error).strip()[-90:]}


def table(rows):
    headings = list(dict.fromkeys(key for row in rows for key in row))
    lines = [headings, ["---"] * len(headings), *([row.get(key, "") for key in headings] for row in rows)]
    return "\n".join(
        "| " + " | ".join(" ".join(cell.split()).replace("|", "/") for cell in line) + " |" for line in lines
    )


def _chart(rows, title, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 0.3 * len(rows) + 1.2), layout="constrained")
    axes = figure.subplots()
    names, ratios = [row["Case"] for row in rows], [float(row["Ratio"][:-1]) for row in rows]
    axes.bar_label(axes.barh(names, ratios, color="#4a8fd9"), [row["Ratio"] for row in rows], padding=3)
    axes.scatter(
        [float(row["Target"].split("x")[0]) for row in rows], names, marker="|", color="black", label="target"
    )
    axes.set(xlabel="Taichi's time over ours", title=title)
    axes.margins(x=0.1)
    axes.invert_yaxis()
    axes.legend()
    figure.savefig(path, dpi=100)


def _read_tables(text):
    """The tables of a section, by title."""
    found = {}
    for title, body in re.findall(r"^### (.*)\n\n((?:\|.*\n?)+)", text, re.MULTILINE):
        headings, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in body.splitlines())
        found[title] = [dict(zip(headings, row, strict=True)) for row in rows]
    return found


def _update(page, arch, machine, tables):
    """Rewrites this back end's section. Rows from the same machine that were not measured again stay."""
    start, end, text = f"<!-- {arch} -->", f"<!-- end {arch} -->", page.read_text()
    before, _, rest = text.partition(f"\n{start}\n")
    old, _, after = rest.partition(f"{end}\n")
    kept = _read_tables(old) if old.startswith(f"## {machine}\n") else {}
    for title, rows in tables.items():
        by_name = {next(iter(row.values())): row for row in kept.get(title, []) * (title != "Machine") + rows}
        kept[title] = list(by_name.values())
    parts = [f"## {machine}"]
    if compared := [row for row in kept.get("Reference cases", []) if row["Ratio"]]:
        _chart(compared, machine, DOCS / f"performance-{arch}.png")
        parts.append(f"![Ratios on {machine}](performance-{arch}.png)")
    parts += [f"### {title}\n\n{table(rows)}" for title, rows in kept.items()]
    page.write_text(f"{before}\n{start}\n" + "\n\n".join(parts) + f"\n\n{end}\n{after}")


def write_docs(arch, tables):
    sn.init(arch=arch, enable_fallback=False)
    machine = session().backend.description
    if arch == "cpu":
        model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        machine = f"{model[1] if model else machine}, {len(os.sched_getaffinity(0))} cores"
    tables = dict(tables)
    if layouts := tables.pop("Layouts", None):
        _update(DOCS / "choosing-a-layout.md", arch, machine, {"Layouts": layouts})
    if tables:
        _update(DOCS / "performance.md", arch, machine, tables)
