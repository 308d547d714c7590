"""What a model's `forward` takes, and the ways to call it on `data`."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from inspect import Parameter
from itertools import islice, product
from typing import Any

import torch
import torch_geometric.nn
from torch import nn

from ..core.errors import InputError
from ..core.named_split import split_names
from ..core.notes import Note
from .data import GRAPH_ROLES, PER_EDGE_ROLES, Arrays, UserData, is_edge_list, role_of, shape_of

MOST_CALLS = 16
HINT = "pass its arguments as you do in training, as in args=(data.x, data.edge_index), or by name with kwargs={...}"
VARIABLE = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
PARALLEL = (nn.DataParallel, nn.parallel.DistributedDataParallel, torch_geometric.nn.DataParallel)
# Two keys that name no value of `data`: `data` itself, and the `batch` vector that puts all nodes into one graph.
ALL_DATA = "<data>"
ONE_GRAPH = "<zeros>"


def unwrapped(model: Any) -> nn.Module:
    """The model inside `torch.compile` and `DataParallel`. The latter would cut one graph's rows into pieces."""
    if isinstance(model, PARALLEL):
        return unwrapped(model.module)
    return unwrapped(model._orig_mod) if hasattr(model, "_orig_mod") else model


def class_name(model: nn.Module) -> str:
    return str(model.original_name) if isinstance(model, torch.jit.ScriptModule) else type(model).__name__


def _declared_parameters(model: nn.Module) -> list[Parameter]:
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


def _parameters(model: nn.Module) -> list[Parameter]:
    """The parameters of `forward`. A wrapper that takes `**kwargs` has those of the one graph model inside it."""
    parameters = _declared_parameters(model)
    kinds = {parameter.kind for parameter in parameters}
    children = list(model.children())
    if Parameter.VAR_KEYWORD in kinds and kinds <= set(VARIABLE) and len(children) == 1:
        inner = _parameters(unwrapped(children[0]))
        if any(role_of(parameter.name) in GRAPH_ROLES for parameter in inner):
            return inner
    return parameters


@dataclass(frozen=True, eq=False)
class Argument:
    """What the parameter `name` gets: the value that `data` has under `key`, or a `value` that the user has `given`.

    A given value has a key too, if `data` holds it.
    """

    name: str
    key: str = ""
    by_name: bool = False
    given: bool = False
    value: Any = None

    @property
    def source(self) -> str:
        """Where the value is from, for messages."""
        if self.key:
            return {ALL_DATA: "data", ONE_GRAPH: "zeros, for one graph"}.get(self.key, f"data.{self.key}")
        return repr(self.value) if isinstance(self.value, int | float | None) else f"<your {type(self.value).__name__}>"

    def value_in(self, data: UserData) -> Any:
        if self.key == ALL_DATA:
            return data.original
        if self.given:
            return self.value
        if self.key == ONE_GRAPH:
            return torch.zeros(data.nodes() or 0, dtype=torch.long)
        if (value := data.get(self.key)) is None:
            raise InputError(f"the first batch has {self.key}, which the model takes, but a later batch lacks it")
        return value


Call = list[Argument]
Choices = list[Argument | None]  # None leaves the parameter out


def describe(model: nn.Module, call: Call) -> str:
    return f"{class_name(model)}({', '.join(f'{argument.name}={argument.source}' for argument in call)})"


def _given(name: str, value: Any, data: UserData, by_name: bool = False) -> Argument:
    key = next((key for key, held in {ALL_DATA: data.original, **data.held}.items() if held is value), "")
    is_number = isinstance(value, int | float)  # equal numbers may be one object
    return Argument(name, "" if is_number else key, by_name, given=True, value=value)


def given_call(model: nn.Module, data: UserData, args: Any, kwargs: Mapping[str, Any]) -> Call:
    """The call that the user spelt out."""
    values = args if isinstance(args, Sequence) else [args]
    names = [parameter.name for parameter in _parameters(model) if parameter.kind <= Parameter.POSITIONAL_OR_KEYWORD]
    names += [f"args[{place}]" for place in range(len(names), len(values))]
    call = [_given(name, value, data) for name, value in zip(names, values, strict=False)]
    return call + [_given(name, value, data, by_name=True) for name, value in kwargs.items()]


def passed_arrays(call: Call, data: UserData, nodes: int) -> tuple[Arrays, Arrays]:
    """The model's arguments that may be its graph, and those that are its features."""
    graphs, shaped_like_graphs, features = {}, {}, {}
    for place, argument in enumerate(call):
        value = argument.value_in(data)
        source = argument.source if argument.key in data.held else f"the argument {argument.name}"
        roles = {role_of(argument.name), role_of(argument.key)}
        if role_of(argument.name) == "features":
            features[f"the argument {argument.name}"] = value
        if roles & set(GRAPH_ROLES):
            graphs[source] = value
        elif place > 0 and "features" not in roles and (shape_of(value)[-2:] == (nodes, nodes) or is_edge_list(value)):
            shaped_like_graphs[source] = value
    return graphs if graphs or data.names(*GRAPH_ROLES) else shaped_like_graphs, features


def _passes_twice(call: Call) -> bool:
    keys = [argument.key for argument in call if not argument.given and argument.key not in (ALL_DATA, ONE_GRAPH)]
    return len(set(keys)) < len(keys)


class CallPlanner:
    """Matches the parameters of `forward` with the keys of `data`: by name, then by role, then by position."""

    def __init__(self, model: nn.Module, data: UserData, kwargs: Mapping[str, Any]) -> None:
        self.model = model
        self.data = data
        self.kwargs = kwargs
        declared = _parameters(model)
        self.variable = {parameter.kind for parameter in declared if parameter.kind in VARIABLE}
        self.parameters = {parameter.name: parameter for parameter in declared if parameter.kind not in VARIABLE}
        self.required = [name for name, parameter in self.parameters.items() if parameter.default is Parameter.empty]
        # Labels could leak into the scores, and a part of the split could select rows: neither is offered.
        secret = [*data.targets.names("labels"), *split_names(data.targets.held)]
        self.withheld = {*secret, *(f"{name}_dict" for name in secret)} - {*self.required, *kwargs}
        # PyG's models take both kinds of edge input, and say which they ignore. Its loaders' batch_size counts seeds.
        unsupported = [name for name in ("edge_weight", "edge_attr") if not getattr(model, f"supports_{name}", True)]
        self.ignored = {*unsupported, "batch_size", "batch_size_dict"} - {*self.required}
        usable = self.parameters.keys() - self.ignored
        self.matched_by_name = {name for name in usable if name in kwargs or data.get(name) is not None}

    def calls(self) -> list[Call]:
        """The likeliest first. A later call is tried only if the earlier ones fail."""
        choices = [*map(self._choices, self.parameters), *self._variable_choices()]
        extra = [
            _given(name, value, self.data, by_name=True)
            for name, value in self.kwargs.items()
            if name not in self.parameters
        ]
        calls = [self._call(chosen) + extra for chosen in islice(product(*choices), MOST_CALLS)]
        calls = [call for call in calls if not _passes_twice(call)]
        if not calls:
            names = ", ".join(self.parameters)
            raise InputError(f"data has too few values for the parameters {names} of forward; {HINT}")
        return calls

    def _call(self, chosen: Sequence[Argument | None]) -> Call:
        """Arguments go by position until one is left out, and by name from there on."""
        keyword_only = [name for name, parameter in self.parameters.items() if parameter.kind == Parameter.KEYWORD_ONLY]
        return [
            replace(argument, by_name=argument.by_name or argument.name in keyword_only or None in chosen[:place])
            for place, argument in enumerate(chosen)
            if argument is not None
        ]

    def _choices(self, name: str) -> Choices:
        if name in self.kwargs:
            return [_given(name, self.kwargs[name], self.data)]
        if name in self.withheld or name in self.ignored:
            return [None]
        keys = [name] if name in self.matched_by_name else self._by_role(name)
        if name in self.required and (name not in self.matched_by_name or self.required == [name]):
            keys += self._by_position(name)
        choices: Choices = [Argument(name, key) for key in dict.fromkeys(keys)]
        if name not in self.required and (not choices or self._may_be_dropped(name)):
            choices.append(None)
        if not choices:
            raise InputError(f"the model's forward needs {name}, which data lacks; {HINT}")
        return choices

    def _free(self, *roles: str) -> list[str]:
        """The keys of these roles that no parameter takes by its name."""
        return [key for key in self.data.names(*roles) if key not in self.matched_by_name]

    def _taking(self, *roles: str) -> list[str]:
        """The parameters of these roles."""
        return [name for name in self.parameters if role_of(name) in roles]

    def _by_role(self, name: str) -> list[str]:
        role = role_of(name)
        required = name in self.required
        if f"{name}_dict" in self.data.held:  # `to_hetero` keeps the names of the parameters
            return [f"{name}_dict"]
        if role is None:
            needs_batch = name == "batch" and name in self.required[1:] and self.data.nodes()
            return [ONE_GRAPH] if needs_batch else []
        alike = self._taking(*GRAPH_ROLES) if role in GRAPH_ROLES else self._taking(role)
        if name != alike[0] or self.matched_by_name.intersection(alike):
            return []  # a second parameter of one role is about something else, such as a recurrent state
        if role in GRAPH_ROLES:
            return self._free(role, "adjacency" if role == "edges" else "edges")
        if role == "data" and (required or not self.required):
            may_mean_edges = len(self.required) > 1 and not self._taking(*GRAPH_ROLES)
            return [*self._free(*GRAPH_ROLES), ALL_DATA] if may_mean_edges else [ALL_DATA]
        if role in ("weights", "attributes") and required:
            return self._free(role) or self._free("weights", "attributes")[:1]
        if role in (*PER_EDGE_ROLES, "features") or (role == "labels" and required):
            return self._free(role)[:1]
        return []

    def _by_position(self, name: str) -> list[str]:
        """Most models take the features, then the graph, then a value for each edge; or else `data` alone."""
        features = self._free("features")[:1]
        if len(self.required) == 1 and role_of(name) not in GRAPH_ROLES:
            return [ALL_DATA, *features]
        if name == self.required[0]:
            return features + self._free(*GRAPH_ROLES)
        if name == self.required[1]:
            return self._free(*GRAPH_ROLES) + features
        per_edge = self._free(*PER_EDGE_ROLES)
        return per_edge if len(per_edge) == 1 and role_of(name) is None else []

    def _variable_choices(self) -> Iterator[Choices]:
        """For `*args` and `**kwargs`: the usual inputs that no parameter takes. Each is left out if it must be."""
        if not self.variable or self._taking("data"):
            return
        by_name = Parameter.VAR_POSITIONAL not in self.variable
        if not self.parameters:
            first = [Argument("x", key, by_name) for key in self._free("features")[:1]]
            first.append(Argument("data", ALL_DATA, by_name))
            if not any(argument.name in self.kwargs for argument in first):
                yield [*first]
        graphs = self.data.names(*GRAPH_ROLES)
        if not self._taking(*GRAPH_ROLES) and len(self.required) < 2 and self.kwargs.keys().isdisjoint(graphs):
            yield [*(Argument(key, key, by_name) for key in graphs), None]
        if Parameter.VAR_KEYWORD in self.variable:
            code = getattr(inspect.unwrap(self.model.forward), "__code__", None)
            mentioned = [key for key in self.data.held if code and key in code.co_consts]  # as in kwargs.get("pos")
            settled = {*self.matched_by_name, *self.kwargs, *self.withheld, *self.data.names("features"), *graphs}
            for key in dict.fromkeys(self.data.per_edge() + mentioned):
                if key not in settled:
                    yield [Argument(key, key, by_name=True), None]

    def _may_be_dropped(self, name: str) -> bool:
        """Whether an optional argument that makes the model fail can be one that it was never given."""
        if role_of(name) == "attributes":
            return not any(getattr(module, "edge_dim", None) for module in self.model.modules())
        return role_of(name) not in ("features", "weights", *GRAPH_ROLES)

    def may_follow(self, first: Call, call: Call, errors: Sequence[Exception]) -> bool:
        """Edge weights go into `**kwargs` unless Python has refused them by name. Other faults must show."""
        lost = {argument.name for argument in first} - {argument.name for argument in call}
        needed = [name for name in lost if role_of(name) in PER_EDGE_ROLES and not self._may_be_dropped(name)]
        return all(any(f"keyword argument '{name}'" in str(error) for error in errors) for name in needed)

    def _unused(self, call: Call) -> list[str]:
        """The values for each edge, and the adjacency matrices, that `data` has and the model is not given."""
        passed = {argument.key for argument in call}
        if ALL_DATA in passed or not call:
            return []
        return [key for key in self.data.per_edge() + self.data.names("adjacency") if key not in passed]

    def possible_additions(self, call: Call) -> Iterator[Argument]:
        """Arguments that training may have added to `call`, such as `data.edge_attr` as the optional `edge_weight`."""
        settled = {argument.name for argument in call} | self.ignored | self.withheld
        empty = [name for name, parameter in self.parameters.items() if parameter.default is None]
        empty = [name for name in empty if name not in settled]
        names = [name for name in empty if role_of(name) in ("weights", "attributes")]
        names = names or [name for name in empty[:1] if name not in ("batch", "size", "mask")]
        for key in self._unused(call):
            value = self.data.get(key)
            tensors = value.values() if isinstance(value, Mapping) else [value]
            if key in self.data.per_edge() and all(tensor.is_floating_point() for tensor in tensors):
                yield from (Argument(name, key, by_name=True) for name in names)
                if Parameter.VAR_POSITIONAL in self.variable:
                    yield Argument("last argument", key)

    def guesses(self, first: Call, call: Call) -> Iterator[Note]:
        """What the user should check about `call`, which worked. `first` is the call that was tried first."""
        for argument in call:
            plain = argument.key in (argument.name, f"{argument.name}_dict", ALL_DATA)
            features = role_of(argument.key) == role_of(argument.name) == "features"
            if not (plain or features or argument.given):
                yield Note("argument_guessed", f"The parameter {argument.name} of forward was given {argument.source}.")
        passed = {argument.name for argument in call}
        dropped = [argument.name for argument in first if argument.name not in passed]
        if dropped and "data" not in passed:
            names = " and ".join(dropped)
            yield Note("argument_dropped", f"The model fails when it is given {names}, so it ran without.")
        for name in self.parameters:
            if name in self.withheld:
                yield Note("argument_withheld", f"The optional {name} was not given to the model; kwargs= gives it.")
        if unused := " and ".join(f"data.{key}" for key in self._unused(call) if key not in dropped):
            yield Note(
                "input_not_passed", f"The model was not given {unused}. If training used that, say so with args=."
            )
        if not call:
            text = "The model takes no arguments. The graph that it holds was taken to be that of data."
            yield Note("model_holds_graph", text)
