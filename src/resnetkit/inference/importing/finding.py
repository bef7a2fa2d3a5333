"""Picks the network out of all that a checkpoint holds. What may be a part of it is never passed over."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from resnetkit.inference.importing import head as heads
from resnetkit.inference.importing.body import Body, Misfit, by_names, by_order, is_stem, tensors_of
from resnetkit.inference.importing.checkpoints import Checkpoint, Module
from resnetkit.inference.importing.layers import Layer, Place, layers_of, shared_place
from resnetkit.inference.importing.recognition import recognise
from resnetkit.inference.weights import fit, network_with, require_finite
from resnetkit.models import Architecture, Network, assemble
from resnetkit.support.errors import UserError
from resnetkit.support.text import some
from resnetkit.support.validation import validated

# Where training scripts put the weights. If a file has several networks, the first of these wins.
_USUAL_KEYS = ("state_dict", "model_state_dict", "model", "net")
_ASIDE = re.compile(r"(?<![a-z])(ema|swa|teacher|shadow|averaged?|momentum|metrics?)(?![a-z])|loss|criteri")
_LEARNED_POOL = re.compile(r"pool|(?<![a-z])gem")
_OTHER_ACTIVATION = re.compile(r"(Leaky|P|R)ReLU|ReLU6|[CGS]?ELU|SiLU|Mish|Swish|Hardswish|Tanh|Softplus")
_OTHER_POOL = re.compile("Max.*Pool|LPPool")
_TENSOR_LAYER = re.compile(r"(?<= )[\w.]+(?=\.(?:weight|bias|running_mean|running_var)\b)")
_STEM_LAYERS = 3  # at most: what has no more convolutions is a part, and not a network


class Found(NamedTuple):
    network: Network
    architecture: Architecture
    assumptions: list[str]
    is_grey: bool


def find_network(
    checkpoint: Checkpoint,
    source: str,
    model: str | None = None,
    options: Mapping[str, Any] | None = None,
    skip: Sequence[str] = (),
    head_relu: bool | None = None,
    softmax: bool = True,
) -> Found:
    """`model` and `options` overrule the tensors. Those under a name in `skip` are not looked at."""
    layers, networks = _one_network(_without(checkpoint, skip, source), source)
    try:
        body, about_names = _body(layers)
        tensors = tensors_of(body)
    except Misfit as error:
        raise UserError(f"{source} holds no ResNet of a known kind: {error}.") from error
    root = shared_place(layer for layer in body.values() if layer.is_convolution)
    options = _stated(body, checkpoint.modules) | dict(options or {})
    try:
        architecture, about_model = recognise(tensors, source, model, **options)
        rest = [layer for layer in layers if layer not in set(body.values())]
        features = _features(architecture, tensors, source)
        steps, rivals = _head(rest, features, root, checkpoint.modules, head_relu, source)
        used = [*body.values(), *filter(None, steps)]
        _refuse_parts([layer for layer in rest if layer not in (*used, *rivals)], body, steps, source)
        require_finite({name: t for one in used for name, t in one.named_tensors.items()}, source)
        head = heads.folded(steps, features, root, softmax)
        architecture = validated(Architecture, asdict(architecture) | head.fields | options, "model setting")
        network = network_with(architecture, tensors | head.tensors, source)
    except UserError as error:
        raise UserError(_respelled(str(error), body)) from error
    _require_same_settings(
        network, body, checkpoint.modules, shared_place(used), architecture.concat_pool, source
    )
    is_grey = any(is_stem(layer) and layer.shape[1] == 1 for layer in body.values())
    assumptions = [
        *_choice(networks, shared_place(used), architecture.concat_pool, source),
        *_passed_over(checkpoint, used),
        *about_names,
        *about_model,
        *head.assumptions,
        *["colour becomes grey as in Pillow (0.299 R + 0.587 G + 0.114 B)"] * is_grey,
    ]
    return Found(network, architecture, assumptions, is_grey)


def _without(checkpoint: Checkpoint, skip: Sequence[str], source: str) -> list[Layer]:
    tensors = checkpoint.tensors
    for prefix in skip:
        if not any(f"{name}.".startswith(f"{prefix}.") for name in checkpoint.tensors):
            raise UserError(f"{source} has no tensors under {prefix!r} to skip.")
        tensors = {
            name: tensor for name, tensor in tensors.items() if not f"{name}.".startswith(f"{prefix}.")
        }
    return layers_of(tensors)


def _one_network(layers: list[Layer], source: str) -> tuple[list[Layer], list[Place]]:
    """`layers` without those of other networks, and the places of all, beginning with the one that is kept.

    Each stem has the outermost module that holds no other stem.
    """
    convolutions = [layer for layer in layers if layer.is_convolution]
    if not convolutions:
        raise UserError(f"{source} holds no state dict of a ResNet: none of its tensors is a convolution's.")
    stems = [layer for layer in convolutions if is_stem(layer)]
    holds = Counter(stem.place[:depth] for stem in stems for depth in range(len(stem.place) + 1))
    sizes = Counter(layer.place[:depth] for layer in convolutions for depth in range(len(layer.place) + 1))
    modules = [place for place, count in holds.items() if count == 1 and (not place or holds[place[:-1]] > 1)]
    modules = sorted((place for place in modules if sizes[place] > _STEM_LAYERS), key=_rank)
    at_top = sizes[()] - sum(sizes[place] for place in modules) > _STEM_LAYERS  # a network without a prefix
    others = set(modules if at_top else modules[1:])
    kept = [one for one in layers if others.isdisjoint(one.place[:depth] for depth in range(len(one.place)))]
    marks = min((_marks(layer.place) for layer in kept if layer.is_convolution), key=len)
    kept = [layer for layer in kept if _marks(layer.place) <= marks]
    return kept, [() if at_top else place for place in modules[:1]] + [
        one for one in modules if one in others
    ]


def _marks(place: Place) -> set[str]:
    """The words in a name that tell of a second copy, a loss or a metric."""
    return {found[0] for found in _ASIDE.finditer(".".join(place).lower())}


def _rank(place: Place) -> tuple[bool, int]:
    key = place[-1] if place else ""
    return bool(_marks(place)), _USUAL_KEYS.index(key) if key in _USUAL_KEYS else len(_USUAL_KEYS)


def _choice(networks: list[Place], whole: Place, concat_pool: bool, source: str) -> list[str]:
    """`whole` holds the first of the `networks` and its head."""
    if len(networks) < 2:
        return []
    holds_both = networks[1][: len(whole)] == whole
    ours, other = (".".join(place) for place in networks[:2])
    if concat_pool and holds_both and not _marks(networks[1]):
        raise UserError(f"{source} joins two networks, {ours} and {other}, and a model file holds one.")
    ours = ours if holds_both else ".".join(whole)
    return [
        f"the network is {ours}, not {other} (--set skip={ours})" if ours else f"the network is not {other}"
    ]


def _body(layers: list[Layer]) -> tuple[Body, list[str]]:
    if body := by_names(layers):
        return body, []
    try:
        return by_order(layers), ["the layers, known by their shapes and order, are joined as a ResNet's"]
    except Misfit:
        if body := by_names(layers, strictly=False):  # whose misfits can be named one by one
            return body, []
        raise


def _features(architecture: Architecture, body: dict[str, Tensor], source: str) -> int:
    """How many the body puts out. One that does not fit is refused here, so that the head is not blamed."""
    with torch.device("meta"):
        network = assemble(replace(architecture, head_width=0, concat_pool=False))
    fit(network, body | network.fc.state_dict(prefix="fc."), f"{source} does not fit {architecture.name}")
    return network.fc.in_features


def _head(
    layers: list[Layer],
    features: int,
    root: Place,
    modules: Mapping[str, Module],
    relu: bool | None,
    source: str,
) -> tuple[list[heads.Step], list[Layer]]:
    """Its steps, and the layers of other heads."""
    chains = heads.chains(layers, features)
    if not chains:
        linear = [f"{one.name} takes {one.shape[1]}" for one in layers if one.is_linear]
        lacking = [f"{one.name}.weight is missing" for one in layers if set(one.tensors) == {"bias"}]
        raise UserError(
            f"{source} has no head: no linear layer takes its {features} features"
            + (f" ({some([*lacking, *linear])})." if linear or lacking else ".")
        )
    chain, *as_likely = heads.likeliest(chains, root)
    if as_likely:
        names = [rival[0].name for rival in (chain, *as_likely)]
        raise UserError(
            f"{source} has several heads: {some(names)}.\n"
            f"Name those to pass over, as in --set skip={names[1]}"
        )
    rivals = [layer for rival in chains if rival is not chain for layer in rival]
    theirs = {layer.place[:-1] for layer in rivals if layer.index is not None}
    rivals += [layer for layer in layers if layer.place[:-1] in theirs]
    return heads.steps_of(chain, [one for one in layers if one not in rivals], root, modules, relu), rivals


def _refuse_parts(left: list[Layer], body: Body, steps: list[heads.Step], source: str) -> None:
    """A layer inside a stage, a learned pool, or one with weights other than the classes' own."""
    stages = {layer.place[:-1] for name, layer in body.items() if name.startswith("layer")}
    classes = next(step for step in reversed(steps) if step).shape[:1]
    parts = [
        layer.name
        for layer in left
        if any(map(layer.is_under, stages - {()}))
        or _LEARNED_POOL.search(layer.name.lower())
        or ("weight" in layer.tensors and layer.shape != classes)
    ]
    if parts:
        raise UserError(
            f"{source} has layers that a ResNet lacks: {some(parts)}.\n"
            f"If they take no part in its answers, add --set skip={parts[0]}"
        )


def _passed_over(checkpoint: Checkpoint, used: list[Layer]) -> list[str]:
    """Each by the outermost name that holds nothing of the network."""
    needed = {name for layer in used for name in layer.named_tensors}
    places = {layer.place[:depth] for layer in used for depth in range(len(layer.place) + 1)}
    top = checkpoint.collections.get("", {})
    names: dict[str, None] = {}
    for name in [
        *checkpoint.tensors,
        *(key for key in top if isinstance(top, dict) and isinstance(key, str)),
    ]:
        parts = tuple(name.split("."))
        if (
            needed.isdisjoint((name, name.removesuffix("_orig"), name.removesuffix("_mask")))
            and parts not in places
        ):
            depth = next(depth for depth in range(len(parts) + 1) if parts[:depth] not in places)
            names[".".join(parts[:depth])] = None
    return (
        [f"these are no part of the network, and were passed over: {some(list(names), 8)}"] if names else []
    )


def _respelled(message: str, body: Body) -> str:
    """`message` with tensors named as the file has them."""
    return _TENSOR_LAYER.sub(lambda found: body[found[0]].name if found[0] in body else found[0], message)


def _stated(body: Body, modules: Mapping[str, Module]) -> dict[str, Any]:
    """A model that was saved whole says where its bottlenecks stride."""
    first = modules.get(body["layer2.0.conv1"].name) if "layer2.0.conv3" in body else None
    return (
        {"stride_first": first.settings["stride"] != (1, 1)} if first and "stride" in first.settings else {}
    )


def _require_same_settings(
    network: nn.Module, body: Body, modules: Mapping[str, Module], root: Place, concat_pool: bool, source: str
) -> None:
    """It also shows what a state dict would hide."""
    within = {name: module for name, module in modules.items() if tuple(name.split("."))[: len(root)] == root}
    differences = [
        f"{name} is a {m.kind}" for name, m in within.items() if _OTHER_ACTIVATION.fullmatch(m.kind)
    ]
    for name, layer in body.items():
        for key in ("stride", "dilation", "padding", "eps"):
            theirs = modules[layer.name].settings.get(key) if layer.name in modules else None
            if theirs not in (None, "same") and theirs != getattr(network.get_submodule(name), key, theirs):
                differences.append(f"{layer.name} has {key} {theirs}")
    stem_pool = ".".join((*shared_place(body.values()), "maxpool"))
    ours = getattr(network, "maxpool", None)
    for name, module in within.items():
        if module.kind == "MaxPool2d" and isinstance(ours, nn.MaxPool2d):
            keys = ("kernel_size", "stride", "padding", "ceil_mode")
            stated = {key: module.settings.get(key, getattr(ours, key)) for key in keys}
            differences += [
                f"{name} has {key} {theirs}"
                for key, theirs in stated.items()
                if theirs not in (getattr(ours, key), (getattr(ours, key),) * 2)
            ]
        elif (name == stem_pool and ours is not None and module.kind != type(ours).__name__) or (
            _OTHER_POOL.search(module.kind) and not concat_pool
        ):
            differences.append(f"{name} is a {module.kind}")
    if differences:
        raise UserError(f"{source} differs from resnetkit's ResNets: {some(differences, 3)}.")
