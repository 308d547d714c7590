"""What a model's `forward` takes, and what the names of its parameters stand for."""

import inspect
from inspect import Parameter

import torch
import torch_geometric.nn
from torch import nn

from ..core.named_split import words_of

# The usual names of each kind of input. Where `data` has several of one kind, the first is taken.
NAMES = {
    "features": "x features feat feats feature fea node_features node_feat node_feats node_attr in_feat h input inputs",
    "edges": "edge_index edges edge_idx edge_indices edge_list edge ei",
    "adjacency": "adj adj_t adjacency a a_hat",
    "weights": "edge_weight edge_weights edge_w edge_wt weight weights ew w",
    "attributes": "edge_attr edge_attrs edge_attributes edge_feat edge_feats edge_features efeat ea",
    "types": "edge_type edge_types etype etypes",
    "labels": "y labels label target targets",
    "whole": "data graph g",
}
GRAPH_ROLES = ("edges", "adjacency")
PER_EDGE_ROLES = ("weights", "attributes", "types")
VARIABLE = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
PARALLEL = (nn.DataParallel, nn.parallel.DistributedDataParallel, torch_geometric.nn.DataParallel)


def role_of(name: str) -> str | None:
    """The key of `NAMES` that `name` belongs to, however it is capitalised. `x_dict` has the role of `x`."""
    words = words_of(name.removesuffix("_dict"))
    for role, names in NAMES.items():
        if "_".join(words) in names.split():
            return role
    return "adjacency" if {"adj", "adjacency"} & set(words) else None


def unwrapped(model: nn.Module) -> nn.Module:
    """The model inside `torch.compile` and `DataParallel`. The latter would cut one graph's rows into pieces."""
    if isinstance(model, PARALLEL):
        return unwrapped(model.module)
    return unwrapped(model._orig_mod) if hasattr(model, "_orig_mod") else model  # type: ignore[arg-type]


def class_name(model: nn.Module) -> str:
    return str(model.original_name) if isinstance(model, torch.jit.ScriptModule) else type(model).__name__


def _declared(model: nn.Module) -> list[Parameter]:
    if schema := getattr(model.forward, "schema", None):  # TorchScript keeps no Python signature
        return [
            Parameter(
                argument.name,
                Parameter.KEYWORD_ONLY if argument.kwarg_only else Parameter.POSITIONAL_OR_KEYWORD,
                default=argument.default_value if argument.has_default_value() else Parameter.empty,
            )
            for argument in schema.arguments[1:]
        ]
    if isinstance(model, torch_geometric.nn.Sequential):  # in a notebook, its forward takes *args
        return [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in model.signature.param_dict]
    return list(inspect.signature(model.forward).parameters.values())


def parameters_of(model: nn.Module) -> list[Parameter]:
    """The parameters of `forward`. A wrapper that takes `*args` has those of the one graph model inside it."""
    parameters = _declared(model)
    children = list(model.children())
    if parameters and all(parameter.kind in VARIABLE for parameter in parameters) and len(children) == 1:
        inner = parameters_of(unwrapped(children[0]))
        takes_keywords = parameters[-1].kind == Parameter.VAR_KEYWORD
        if takes_keywords and any(role_of(parameter.name) in GRAPH_ROLES for parameter in inner):
            return inner
    return parameters


def texts_in_forward(model: nn.Module) -> set[str]:
    """The strings in the code of `forward`, which hold the keys that it looks for in `**kwargs`."""
    code = getattr(inspect.unwrap(model.forward), "__code__", None)
    return {constant for constant in code.co_consts if isinstance(constant, str)} if code else set()
