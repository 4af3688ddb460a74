"""Redraw Figure 4.1 of Gonçalves, Moura and Migon: the estimate's error against the prior's correlation."""

import matplotlib.pyplot as plt

from skstructzero import prior_sensitivity

TRUE_PROPORTION = 0.2380
SAMPLE_PROPORTION = 0.2614

figure, axes = plt.subplots(2, 2, figsize=(9, 6.5), sharex=True, sharey=True, layout="constrained")
for row, population_size in zip(axes, (1500, 15288), strict=True):
    for ax, fraction in zip(row, (0.01, 0.10), strict=True):
        n = round(fraction * population_size)
        table = prior_sensitivity(
            SAMPLE_PROPORTION, n, [0.1, 0.4, 0.7, 0.9], population_size=population_size, truth=TRUE_PROPORTION
        )
        ax.axhline(SAMPLE_PROPORTION - TRUE_PROPORTION, color="0.7", linewidth=4, label="sample proportion")
        for (mean, curve), marker in zip(table.groupby("prior_mean"), "os^D", strict=True):
            ax.plot(curve["prior_correlation"], curve["error"], marker=marker, label=f"prior mean {mean:.1f}")
        ax.set_title(f"N = {population_size:,}, f = {fraction:.0%} (n = {n:,})")
        print(f"{ax.get_title()}: errors from {table['error'].min():.4f} to {table['error'].max():.4f}")
axes[0, 1].legend(frameon=False)
figure.supxlabel("prior correlation (higher is a weaker prior)")
figure.supylabel("absolute error of the estimate")
figure.savefig("prior_sensitivity.png", dpi=110)
