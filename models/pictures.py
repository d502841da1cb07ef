"""Predictions beside the truth and their error."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from radioloom.models.evaluation import Outcome
from radioloom.models.task import Scale, View

_PANEL_INCHES = 3.2


def draw_predictions(outcomes: Sequence[Outcome], model: str, scale: Scale, view: View) -> Figure:
    """One row for each outcome. Beam maps show another beam in each row; buildings are grey."""
    left, right, bottom, top = view.extent
    width = 3 * _PANEL_INCHES * (right - left) / (top - bottom)
    figure = Figure((width + 1, _PANEL_INCHES * len(outcomes) + 1.2), layout="compressed")
    axes = figure.subplots(len(outcomes), 3, sharex=True, sharey=True, squeeze=False)
    rows = []
    for row, outcome in enumerate(outcomes):
        channels = outcome.target.shape[1]
        channel = (2 * row + 1) * channels // (2 * len(outcomes))
        hidden = outcome.cell_weights[0, 0].cpu().numpy() == 0
        truth_db, predicted_db = (
            np.where(hidden, np.nan, scale.invert(maps[0, channel].cpu().numpy()))
            for maps in (outcome.target, outcome.predictions[model])
        )
        rows.append((truth_db, predicted_db, predicted_db - truth_db))
        name = f"Truth, mast {outcome.key.position[-1]}, beam {channel}" if channels > 1 else "Truth"
        for panel, title in zip(
            axes[row], (f"{name}\n{outcome.key.label}", model, f"{model} - truth"), strict=True
        ):
            panel.set_title(title, fontsize=10, parse_math=False)
        axes[row, 0].set_ylabel(view.y_label)
    limit_db = max(float(np.nanquantile(np.abs([error for *_, error in rows]), 0.999)), 0.01)
    styles = [("viridis", scale.low, scale.high)] * 2 + [("RdBu_r", -limit_db, limit_db)]
    for column, (colours, low, high) in enumerate(styles):
        for panel, maps in zip(axes[:, column], rows, strict=True):
            image = panel.imshow(
                maps[column],
                cmap=colormaps[colours].with_extremes(bad="0.6"),
                vmin=low,
                vmax=high,
                extent=view.extent,
                origin="lower" if view.rows_ascend else "upper",
            )
        axes[-1, column].set_xlabel(view.x_label)
        label = "Error (dB)" if column == 2 else view.quantity
        figure.colorbar(image, ax=axes[:, column], location="bottom", label=label, pad=0.01, fraction=0.03)
    return figure
