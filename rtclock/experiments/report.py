"""What `reproduce` returns and writes. Files are named after their experiment."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from rtclock import __version__
from rtclock.errors import InputError
from rtclock.experiments.claims import Claim
from rtclock.experiments.experiment import Figure
from rtclock.experiments.settings import flatten
from rtclock.trial_table import Table, write_csv

FORMAT_VERSION = 1
VERDICTS: dict[object, str] = {True: "holds", False: "DOES NOT HOLD", None: "no verdict"}


def _verdict(claim: Claim) -> str:
    return f"DEPENDS on {claim.depends_on}" if claim.depends_on else VERDICTS[claim.holds]


@dataclass
class Result:
    """One experiment's outcome. For a sweep or for "all", `parts` holds each run's own."""

    name: str
    title: str
    settings: dict[str, Any] = field(default_factory=dict)
    claims: list[Claim] = field(default_factory=list)
    measures: dict[str, float] = field(default_factory=dict)
    tables: dict[str, Table] = field(default_factory=dict, repr=False)
    files: list[Path] = field(default_factory=list)
    parts: dict[str, "Result"] = field(default_factory=dict)
    version: str = __version__

    def summary(self) -> dict[str, Any]:
        """All but the tables, as JSON can hold it."""
        return {
            "format": "rtclock experiment",
            "format_version": FORMAT_VERSION,
            "version": self.version,
            "experiment": self.name,
            "settings": self.settings,
            "claims": msgspec.to_builtins(self.claims),
            "measures": self.measures,
            "files": [str(path) for path in self.files],
            "parts": {label: part.summary() for label, part in self.parts.items()},
        }

    def __str__(self) -> str:
        lines = [f"{self.name}: {self.title}"] if self.claims else []
        for each in self.claims:
            lines += [f"  [{_verdict(each)}] {each.claim} ({each.source})"]
            lines += [f"      {each.measured}"]
        for label, part in self.parts.items():
            lines += [str(part) if label == part.name else f"With {label}, {part}"]
        return "\n".join(lines)

    def toml(self) -> str:
        """Settings that repeat this run. TOML has no null, so those that are None are left out."""
        pairs = [(key, value) for key, value in flatten(self.settings).items() if value is not None]
        lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in pairs]
        return "\n".join([f"# rtclock {self.version}: reproduce {self.name}", *lines, ""])

    def markdown(self, folder: Path, depth: int = 1, label: str = "") -> str:
        """The summary page, with links that work from `folder`."""
        lines = [f"{'#' * depth} {label or self.name}", "", self.title, ""]
        if self.claims:
            lines += ["| Source | Claim | Measured | Verdict |", "|---|---|---|---|"]
            for each in self.claims:
                cells = (each.source, each.claim, each.measured, _verdict(each))
                lines.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
        for path in self.files:
            link = f"[{path.name}]({path.relative_to(folder).as_posix()})"
            lines += ["", f"!{link}" if path.suffix in (".png", ".svg") else link]
        if depth == 1:
            lines += ["", f"Made by rtclock {self.version}."]
        for name, part in self.parts.items():
            lines += ["", part.markdown(folder, depth + 1, name)]
        return "\n".join(lines) + "\n"


FORMATS = ("png", "pdf", "svg")
_SIZE_INCHES = (7.0, 4.5)
_STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "legend.frameon": False,
    "legend.fontsize": "small",
    "savefig.dpi": 130,
    "pdf.fonttype": 42,  # TrueType: many journals refuse the default, Type 3.
    "svg.fonttype": "none",  # Text stays text.
}


class _Written(msgspec.Struct):
    """What a summary says of its run's files."""

    files: list[str]
    parts: dict[str, object]


def check_formats(formats: Sequence[str]) -> list[str]:
    wanted = [str(each).lower() for each in formats]
    if unknown := [each for each in wanted if each not in FORMATS]:
        raise InputError(f"A figure's format is one of {', '.join(FORMATS)}, not {unknown[0]!r}.")
    return list(dict.fromkeys(wanted))


def _remove_last_run(name: str, folder: Path, new_parts: int = 0) -> None:
    """Delete only what its summary lists. The first `new_parts` of a sweep are already new."""
    try:
        last = msgspec.json.decode((folder / f"summary-{name}.json").read_bytes(), type=_Written)
    except (FileNotFoundError, msgspec.DecodeError):
        return
    for number in range(new_parts + 1, len(last.parts) + 1):
        _remove_last_run(name, folder / f"{name}-{number}")
        with suppress(OSError):  # The user has put something in it.
            (folder / f"{name}-{number}").rmdir()
    for file in (Path(each).name for each in last.files):
        if file.startswith((f"{name}-", f"summary-{name}.")):
            (folder / file).unlink(missing_ok=True)


def _save_figure(paths: list[Path], draw: Callable[[Figure], None]) -> None:
    import matplotlib.figure

    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = matplotlib.figure.Figure(_SIZE_INCHES, layout="constrained")
        draw(figure)
        for path in paths:
            figure.savefig(path)


def write_report(
    result: Result,
    figures: Mapping[str, Callable[[Figure], None]],
    folder: Path,
    formats: Sequence[str],
) -> None:
    """Write figures, tables, settings and summaries, and list them in `result.files`."""
    folder.mkdir(parents=True, exist_ok=True)
    _remove_last_run(result.name, folder, len(result.parts))

    def add(name: str) -> Path:
        result.files.append(folder / name)
        return folder / name

    for name, draw in figures.items() if formats else ():
        _save_figure([add(f"{result.name}-{name}.{each}") for each in formats], draw)
    for name, table in result.tables.items():
        with add(f"{result.name}-{name}.csv").open("w", encoding="utf-8", newline="") as file:
            write_csv(file, table)
    if result.settings:
        add(f"{result.name}-settings.toml").write_text(result.toml(), "utf-8")
    page = result.markdown(folder)
    add(f"summary-{result.name}.md").write_text(page, "utf-8")
    summary_path = add(f"summary-{result.name}.json")  # First, since the summary lists itself.
    summary_path.write_bytes(msgspec.json.format(msgspec.json.encode(result.summary())))
