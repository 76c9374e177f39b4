"""What a notebook shows of a model and of its results.

Styles are inline and colours are translucent, so that they suit any notebook, light or dark. Names are the user's
text, so everything that is not `_Markup` is escaped.
"""

from __future__ import annotations

import base64
import html
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

# More rows than this push the rest of a notebook out of sight.
_MOST_ROWS = 20
_BLUE = "31, 119, 180"
_RED = "214, 39, 40"
_SCORES = {
    "majority_accuracy": "Always naming the majority class",
    "balanced_accuracy": "Balanced accuracy",
    "macro_f1": "Macro F1",
    "macro_auroc": "Macro AUROC",
    "ece": "Calibration error",
    "precision_at_1": "Precision at 1",
    "mean_average_precision_at_r": "MAP@R",
}
# In pixels.
_BAR_WIDTH = 120
_PICTURE_WIDTH = 256
_PLOT_WIDTH = 260
_PLOT_HEIGHT = 110


class _Markup(str):
    """HTML that this module wrote."""


def unfitted(title: str) -> str:
    return _tag("div", _tag("code", title), ", not fitted yet")


def model(title: str, info: Mapping[str, Any], history: Sequence[Mapping[str, Any]], metrics: Mapping[str, Any]) -> str:
    """`history` and `metrics` are empty for a model that was loaded."""
    parts = [_tag("code", title), _side_by_side(_model_facts(info), _class_counts(info))]
    parts.append(_side_by_side(_curve(history, "loss", "Loss"), _curve(history, "validation_accuracy", "Accuracy")))
    for split in ("test", "validation"):
        if metrics.get(split):
            parts += [_tag("b", f"The {split} images, as scored by fit"), scores(metrics[split])]
            break
    return _tag("div", *parts)


def scores(metrics: Mapping[str, Any]) -> _Markup:
    return _side_by_side(_headlines(metrics), _class_scores(metrics), _confusion(metrics))


def suspects(rows: Iterable[Sequence[object]], likely_wrong: int, total: int) -> str:
    caption = f"{likely_wrong} of {total} labels are more likely wrong than right"
    return _table(caption, ["Sample", "Label", "Suggested", "Score"], itertools.islice(rows, _MOST_ROWS))


def overlays(files: Sequence[bytes], labels: Sequence[object], paths: Sequence[str]) -> str:
    """`files` are the PNG files of the first few images."""
    figures = []
    for png, label, path in zip(files, labels, paths, strict=False):
        picture = _tag("img", src=f"data:image/png;base64,{base64.b64encode(png).decode()}", width=_PICTURE_WIDTH)
        title = _tag("div", _tag("b", "unknown" if label is None else str(label)), " ", path)
        figures.append(_tag("div", picture, title, style=f"width: {_PICTURE_WIDTH}px; overflow-wrap: anywhere"))
    if len(paths) > len(files):
        figures.append(_tag("div", f"and {len(paths) - len(files)} more"))
    return _side_by_side(*figures)


def _model_facts(info: Mapping[str, Any]) -> _Markup:
    rate = info["false_reject_rate"]
    facts = {
        "Input": "×".join(map(str, info["input"])),
        "Backbone": " + ".join(branch["backbone"] for branch in info["branches"] if branch["backbone"]) or None,
        "Network": " + ".join(branch["network"] for branch in info["branches"]),
        "Numbers in a descriptor": info["dim"],
        "Classes": len(info["classes"]),
        "Calibrated on": f"{info['calibration_images']} samples" + (", and stale" if info["stale"] else ""),
        "Flagged unknown": rate and f"{rate:.1%} of known samples",
        "Good class": info["good_class"],
    }
    return _table("Model", [], [[name, value] for name, value in facts.items() if value is not None])


def _class_counts(info: Mapping[str, Any]) -> _Markup:
    most = max(info["counts"])
    rows = [[name, count, _bar(count / most)] for name, count in zip(info["classes"], info["counts"], strict=True)]
    caption = "Classes" if len(rows) <= _MOST_ROWS else f"The first {_MOST_ROWS} of {len(rows)} classes"
    return _table(caption, ["", "Samples", ""], rows[:_MOST_ROWS])


def _headlines(metrics: Mapping[str, Any]) -> _Markup:
    rows = [["Samples", metrics["count"]], ["Accuracy", _share(metrics["accuracy"], metrics["accuracy_interval"])]]
    rows += [[name, metrics[key]] for key, name in _SCORES.items() if metrics[key] is not None]
    if inspection := metrics.get("inspection"):
        rows.append(["Escapes", _share(inspection["escape_rate"], inspection["escape_interval"])])
        rows.append(["False alarms", _share(inspection["false_alarm_rate"], inspection["false_alarm_interval"])])
    if unknowns := metrics.get("unknowns"):
        rows.append(["Unseen classes flagged unknown", unknowns["recall"]])
    if method := metrics.get("method"):
        rows.append(["Method", method])
    return _table("Scores", [], rows)


def _class_scores(metrics: Mapping[str, Any]) -> _Markup:
    columns = [metrics[f"per_class_{name}"] for name in ("count", "precision", "f1", "auroc", "recall")]
    # `classes` goes on with the unseen ones, which have no scores.
    rows = [list(row) for row in zip(metrics["classes"], *columns, strict=False) if row[-1] is not None]
    rows.sort(key=lambda row: row[-1])
    caption = "Classes" if len(rows) <= _MOST_ROWS else f"The {_MOST_ROWS} weakest of {len(rows)} classes"
    header = ["", "Samples", "Precision", "F1", "AUROC", "Recall", ""]
    return _table(caption, header, [[*row, _bar(row[-1])] for row in rows[:_MOST_ROWS]])


def _confusion(metrics: Mapping[str, Any]) -> _Markup:
    """A heat map. The shade of a cell is its share of the row."""
    matrix = metrics["confusion"]
    if not matrix or len(matrix) > _MOST_ROWS:
        return _Markup()
    names = metrics["classes"][: len(matrix)]
    rows = [_tag("tr", _tag("th"), *(_tag("th", name, style="writing-mode: vertical-rl") for name in names))]
    for label, counts in enumerate(matrix):
        cells = [_tag("th", names[label])]
        for predicted, count in enumerate(counts):
            # The root keeps a few errors visible.
            opacity = 0.7 * (count / max(sum(counts), 1)) ** 0.5
            colour = _BLUE if predicted == label else _RED
            cells.append(_tag("td", count, style=f"text-align: center; background: rgba({colour}, {opacity:.2f})"))
        rows.append(_tag("tr", *cells))
    return _tag("table", _tag("caption", "Labels in rows, predictions in columns"), *rows)


def _curve(history: Sequence[Mapping[str, Any]], key: str, title: str) -> _Markup:
    points = [(line["epoch"], line[key]) for line in history if line[key] is not None]
    if len(points) < 2:
        return _Markup()
    epochs, values = zip(*points, strict=True)
    lowest = min(values)
    span = max(values) - lowest or 1
    # SVG counts its rows downwards.
    corners = [
        (_PLOT_WIDTH * epoch / epochs[-1], _PLOT_HEIGHT * (1 - (value - lowest) / span)) for epoch, value in points
    ]
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in corners)
    line = _tag("polyline", points=path, style=f"fill: none; stroke: rgb({_BLUE}); stroke-width: 2")
    frame = "overflow: visible; padding: 4px; border: 1px solid #8886"
    picture = _tag("svg", line, width=_PLOT_WIDTH, height=_PLOT_HEIGHT, style=frame)
    return _tag("div", _tag("div", f"{title}: {values[0]:.3g} to {values[-1]:.3g}, by epoch {epochs[-1]}"), picture)


def _share(value: float | None, interval: Sequence[float] | None) -> str:
    return _text(value) + (f" (95%: {interval[0]:.3f} to {interval[1]:.3f})" if interval else "")


def _bar(share: float) -> _Markup:
    return _tag("div", style=f"width: {_BAR_WIDTH * share:.0f}px; height: 0.8em; background: rgb({_BLUE})")


def _table(caption: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> _Markup:
    style = "text-align: left; max-width: 24em"
    head = _tag("tr", *(_tag("th", name, style=style) for name in header))
    body = [_tag("tr", *(_tag("td", cell, style=style) for cell in row)) for row in rows]
    return _tag("table", _tag("caption", caption), head, *body)


def _side_by_side(*parts: _Markup) -> _Markup:
    return _tag("div", *parts, style="display: flex; flex-wrap: wrap; align-items: start; gap: 1em 2em; margin: 1em 0")


def _tag(name: str, *children: object, **attributes: object) -> _Markup:
    opening = "".join(f' {key}="{html.escape(str(value))}"' for key, value in attributes.items())
    content = "".join(child if isinstance(child, _Markup) else _escaped(_text(child)) for child in children)
    return _Markup(f"<img{opening}/>" if name == "img" else f"<{name}{opening}>{content}</{name}>")


def _text(value: object) -> str:
    if value is None:
        return "undefined"
    return f"{value:.3f}" if isinstance(value, float) else str(value)


def _escaped(text: str) -> str:
    """Jupyter typesets what lies between two dollar signs in one element, so each gets an element of its own."""
    return html.escape(text).replace("$", "<span>$</span>")
