"""Results as a table and as a chart."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from harness import Result

_OURS = "#d9480f"
_THEIRS = "#868e96"


def table(results: Sequence[Result]) -> str:
    """The results of one case."""
    lines = [f"{results[0].task}, {results[0].shape}"]
    for each in results:
        errors = " ".join(f"{error:.1e}" for error in each.errors)
        figures = "".join(f"  {name} {value:.3g}" for name, value in each.figures.items())
        lines.append(
            f"  {each.contender:<30}{each.milliseconds:10.4f} ms{each.ratio:8.3f} x "
            f"{each.baseline:<16}{each.peak_mib:7.0f} MiB  {errors}{figures}".rstrip()
        )
    return "\n".join(lines)


def _distinct(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))


def chart(results: Sequence[Result], title: str, file: Path) -> None:
    """A row of panels for each task and a panel for each shape, with a bar for each contender."""
    from matplotlib.figure import Figure

    tasks = _distinct(each.task for each in results)
    shapes = {task: _distinct(e.shape for e in results if e.task == task) for task in tasks}
    names = {task: _distinct(e.contender for e in results if e.task == task) for task in tasks}
    heights = [0.9 + 0.24 * len(names[task]) for task in tasks]
    width = 2 + 2 * max(map(len, shapes.values()))
    figure = Figure((width, 0.5 + sum(heights)), layout="constrained")
    figure.suptitle(f"Milliseconds: {title}", fontsize=10)
    rows = figure.subfigures(len(tasks), squeeze=False, height_ratios=heights)[:, 0]
    for task, row in zip(tasks, rows, strict=True):
        row.suptitle(task, x=0.01, ha="left", fontsize=10, fontweight="bold")
        panels = row.subplots(1, len(shapes[task]), sharey=True, squeeze=False)[0]
        panels[0].set_yticks(range(len(names[task])), names[task])
        panels[0].invert_yaxis()
        for shape, panel in zip(shapes[task], panels, strict=True):
            found = [each for each in results if (each.task, each.shape) == (task, shape)]
            bars = panel.barh(
                [names[task].index(each.contender) for each in found],
                [each.milliseconds for each in found],
                color=[_OURS if each.contender.startswith("Kiln") else _THEIRS for each in found],
            )
            panel.bar_label(bars, fmt="%.3g", padding=2, fontsize=8)
            panel.set_title(shape, fontsize=9, loc="left")
            panel.set_xticks([])
            panel.margins(x=0.3)
            panel.tick_params(labelsize=8, length=0)
            panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(file, dpi=110)
