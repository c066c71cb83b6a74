"""An experiment's files. Each name includes the experiment's, so several can share a folder."""

from collections.abc import Callable, Mapping
from pathlib import Path

import msgspec

from rtclock.experiments.experiment import Figure
from rtclock.experiments.result import Result
from rtclock.trial_table import write_csv

_SIZE_INCHES = (7.0, 4.5)
_STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "legend.frameon": False,
    "legend.fontsize": "small",
    "savefig.dpi": 130,
}


def _save_figure(path: Path, draw: Callable[[Figure], None]) -> None:
    import matplotlib.figure

    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = matplotlib.figure.Figure(_SIZE_INCHES, layout="constrained")
        draw(figure)
        figure.savefig(path)


def write_report(
    result: Result, figures: Mapping[str, Callable[[Figure], None]], folder: Path
) -> None:
    """Write figures, tables, settings and summaries, and list them in `result.files`."""
    folder.mkdir(parents=True, exist_ok=True)

    def add(name: str) -> Path:
        result.files.append(folder / name)
        return folder / name

    for name, draw in figures.items():
        _save_figure(add(f"{result.name}-{name}.png"), draw)
    for name, table in result.tables.items():
        with add(f"{result.name}-{name}.csv").open("w", encoding="utf-8", newline="") as file:
            write_csv(file, table)
    if result.settings:
        add(f"{result.name}-settings.toml").write_text(result.toml(), "utf-8")
    page = result.markdown(folder)
    add(f"summary-{result.name}.md").write_text(page, "utf-8")
    add(f"summary-{result.name}.json").write_bytes(
        msgspec.json.format(msgspec.json.encode(result.summary()))
    )
