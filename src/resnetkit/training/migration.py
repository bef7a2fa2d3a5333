"""Brings the settings of format 1 up to date. Only those of `finetune` have changed."""

from typing import Any

# What its head and its choice of stages took. The rest of its settings have new meanings or defaults.
GONE = ("trust_last_stage", "layer_lr", "stages", "mirrored_images", "check_mirror")
KEPT = {
    "recipe": (
        "name",
        "unfreeze",
        "size",
        "balance",
        "holdout",
        "holdout_limit",
        "calibrate",
        "mirror_view",
        "view_shift",
    ),
    "augmentation": ("flip",),
    "model": ("name", "stochastic_depth"),
}


def from_format_1(tables: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The tables for today's recipes, and the names of the settings that were dropped."""
    dropped = [key for key in tables if key in GONE]  # a run that was stopped at once has no tables yet
    result = {key: value for key, value in tables.items() if key not in GONE}
    recipe, model = tables.get("recipe"), tables.get("model")
    if not isinstance(recipe, dict) or recipe.get("name") != "finetune":
        return result, dropped
    for name, kept in KEPT.items():
        if isinstance(table := tables.get(name), dict):
            dropped += [key for key in table if key not in kept]
            result[name] = {key: value for key, value in table.items() if key in kept}
    if isinstance(model, dict) and model.get("head_width") == 0:  # which asked for a standard network
        result["model"]["head_covariance"] = 0
    return result, dropped
