"""Draw docs/performance.svg from the tables of docs/performance.md, so that the figures stand in one place."""

import re
from pathlib import Path

from matplotlib import pyplot as plt

PAGE = Path(__file__).parent.parent / "docs/performance.md"
# A section, the column of its first table, and how to read that.
PANELS = [
    ("A step", "Tokens/s", "higher is better"),
    ("Time to the same loss", "Seconds", "lower is better"),
    ("Preparing a corpus", "MB/s", "higher is better"),
]


def column_of(section: str, column: str) -> dict[str, float]:
    table = re.search(r"(?m)(^\|.*\n)+", PAGE.read_text().partition(f"## {section}\n")[2])[0]
    header, _, *rows = ([cell.strip(" `") for cell in line.split("|")[1:-1]] for line in table.splitlines())
    return {row[0].replace("`", ""): float(row[header.index(column)].replace(",", "")) for row in rows}


def main() -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "bertforge", "font.size": 9})
    figure, panels = plt.subplots(len(PANELS), figsize=(7.5, 7), layout="constrained")
    for panel, (section, column, reading) in zip(panels, PANELS, strict=True):
        values = column_of(section, column)
        colours = ["#1f6feb" if name.startswith("bertforge") else "#9aa0a6" for name in values]
        panel.bar_label(panel.barh(list(values), list(values.values()), color=colours), fmt="{:,g}", padding=3)
        panel.set_title(f"{section}, on two CPU cores: {column}, {reading}", loc="left", fontsize=10)
        panel.invert_yaxis()
        panel.spines[["top", "right"]].set_visible(False)
    figure.savefig(PAGE.with_suffix(".svg"), metadata={"Date": None})


if __name__ == "__main__":
    main()
