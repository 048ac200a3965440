"""Draw ames.png, the README's picture."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import pohlang

DOCS_DIRECTORY = Path(__file__).parent
houses = pd.read_csv(DOCS_DIRECTORY.parent / "models" / "ames.csv")
houses["value"] = pohlang.load(DOCS_DIRECTORY.parent / "models" / "ames.poh").compile().solve().values["value"]
figure = Figure(figsize=(9, 2.7), layout="constrained")
axes = figure.subplots(1, 2, sharex=True, sharey=True)
for axis, column, title in zip(axes, ("price", "value"), ("price, as sold", "value, with the rule"), strict=True):
    for neighborhood, color in (("North_Ames", "#2b6cb0"), ("Old_Town", "#dd6b20")):
        subset = houses[houses.neighborhood == neighborhood]
        axis.scatter(subset.area, subset[column] / 1000, s=7, alpha=0.6, lw=0, color=color, label=neighborhood)
    axis.set(title=title, xlabel="area, sq ft", xlim=(400, 3000), ylim=(0, 330))
    axis.spines[["top", "right"]].set_visible(False)
axes[0].set_ylabel("$1,000")
axes[1].legend(frameon=False, markerscale=2, loc="upper left")
figure.savefig(DOCS_DIRECTORY / "ames.png", dpi=110)
