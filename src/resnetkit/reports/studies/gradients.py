"""The gradient study's page."""

import numpy as np

from resnetkit.reports.charts import Axis, Chart, palette
from resnetkit.reports.studies.page import Finding, StudyReport, Table, banded
from resnetkit.studies.gradients import GradientNorms, GradientResult

Setting = tuple[bool, str]  # batch norm, and the initialisation
Networks = dict[tuple[bool, int], list[GradientNorms]]  # the seeds of each: plain or not, and depth
DEEP = 100  # layers, from which on a network bears on the claim
FATES = {
    "vanishes": "vanishes",
    "explodes": "explodes",
    "underflow": "underflows to zero",
    "overflow": "overflows",
}


def report(result: GradientResult) -> StudyReport:
    settings: dict[Setting, Networks] = {}
    for probe in sorted(result.probes, key=lambda p: (p.batch_norm, p.init, not p.plain, p.depth)):
        networks = settings.setdefault((probe.batch_norm, probe.init), {})
        networks.setdefault((probe.plain, probe.depth), []).append(probe)
    depths = sorted({probe.depth for probe in result.probes})
    findings = [_finding(setting, networks, depths) for setting, networks in settings.items()]
    if depths[-1] < DEEP:
        findings = [Finding(finding.text) for finding in findings]
        findings.append(Finding(f"To test the claim, give --depths one of {DEEP} or more, such as 110."))
    return StudyReport(
        title="The gradient, layer by layer",
        claim="Shortcuts keep the gradient alive through hundreds of layers.",
        findings=[*findings, _batch_norm_alone(settings, depths)],
        charts={
            f"{'norm' if setting[0] else 'no-norm'}-{setting[1]}": _chart(setting, networks, depths)
            for setting, networks in settings.items()
        },
        table=Table(
            ["Gradient norm of the first layer", *(f"{depth} layers" for depth in depths)],
            [
                [
                    f"{_name(setting)}: {'plain' if plain else 'residual'}",
                    *(_first(networks[plain, d]) for d in depths),
                ]
                for setting, networks in settings.items()
                for plain in (True, False)
            ],
        ),
    )


def _name(setting: Setting) -> str:
    batch_norm, init = setting
    return (
        f"{'Batch norm' if batch_norm else 'No batch norm'}, {'He' if init == 'he' else init} initialisation"
    )


def _fate(seeds: list[GradientNorms]) -> str:
    """That of the worst seed."""
    fates = {probe.fate for probe in seeds}
    return next(fate for fate in ("overflow", "underflow", "explodes", "vanishes", "alive") if fate in fates)


def _first(seeds: list[GradientNorms]) -> str:
    if (fate := _fate(seeds)) in ("overflow", "underflow"):
        return fate
    mean = 10 ** np.log10([probe.weight_gradients[0] for probe in seeds]).mean()
    return f"{mean:.0f}" if 10 <= mean < 10_000 else f"{mean:.2g}"


def _course(networks: Networks, plain: bool, depths: list[int]) -> str:
    """What the gradient does as the network gets deeper: each fate, at the first depth that meets it."""
    met: dict[str, int] = {}
    for depth in depths:
        met.setdefault(_fate(networks[plain, depth]), depth)
    parts = [
        f"{FATES[fate]} at {depth} layers"
        + (f" ({_first(networks[plain, depth])})" if "flow" not in fate else "")
        for fate, depth in met.items()
        if fate != "alive"
    ]
    return " and ".join(parts) or f"is alive at {depths[-1]} layers ({_first(networks[plain, depths[-1]])})"


def _finding(setting: Setting, networks: Networks, depths: list[int]) -> Finding:
    plain_lives, residual_lives = (
        all(_fate(networks[plain, d]) == "alive" for d in depths) for plain in (True, False)
    )
    text = (
        f"{_name(setting)}: the plain network's gradient {_course(networks, True, depths)}. "
        f"The residual network's {_course(networks, False, depths)}."
    )
    if not residual_lives:
        return Finding(f"{text} Shortcuts are not enough here.", False)
    return Finding(text, None if plain_lives else True)


def _batch_norm_alone(settings: dict[Setting, Networks], depths: list[int]) -> Finding:
    plain = [settings[True, init][True, depth] for init in ("default", "he") for depth in depths]
    fates = {_fate(seeds) for seeds in plain}
    if fates & {"vanishes", "underflow"}:
        return Finding("Batch norm by itself does not keep a plain network's gradient from vanishing here.")
    text = "Batch norm by itself stops the vanishing: no plain network that has it loses its gradient."
    if fates & {"explodes", "overflow"}:
        text += " There it grows towards the input instead, and that growth is what shortcuts hold back."
    return Finding(text)


def _chart(setting: Setting, networks: Networks, depths: list[int]) -> Chart:
    colours = dict(zip(depths, palette(len(depths)), strict=True))
    series = []
    for (plain, depth), seeds in networks.items():
        norms = np.array([probe.weight_gradients for probe in seeds])
        logarithms = np.log10(np.where(np.isfinite(norms) & (norms > 0), norms, np.nan))
        fate = _fate(seeds)
        label = f"{'plain' if plain else 'resnet'}{depth}" + (f": {fate}" if "flow" in fate else "")
        places = np.linspace(0, 1, norms.shape[1])
        series.append(banded(label, places, logarithms, colours[depth], "dashed" if plain else "line"))
    x, y = Axis("way from the first layer to the last", "percent", (0, 1)), Axis("gradient norm", "powers")
    gaps = any(np.isnan(one.y).any() for one in series)
    caption = "A line is missing where the gradient overflowed, or underflowed to zero." if gaps else ""
    return Chart(_name(setting), x, y, series, caption, legend_columns=2)
