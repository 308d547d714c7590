"""The ways to call a model on `data`, the likeliest first."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from inspect import Parameter
from itertools import islice, product
from typing import Any

import torch
from torch import nn

from ..core.errors import InputError
from ..core.named_split import split_names
from .call import Argument, Call, given_argument
from .inputs import Inputs
from .signature import GRAPH_ROLES, PER_EDGE_ROLES, VARIABLE, parameters_of, role_of, texts_in_forward

MOST_CALLS = 16
ONE_GRAPH = "zeros, for one graph"
HINT = "pass its arguments as you do in training, as in args=(data.x, data.edge_index), or by name with kwargs={...}"


Choices = list[Argument | None]  # None leaves the parameter out


def _repeats(call: Call) -> bool:
    """Whether a guess passes one array twice."""
    sources = [argument.source for argument in call if argument.source.startswith("data.") and not argument.given]
    return len(set(sources)) < len(sources)


class Planner:
    """Matches the parameters of `forward` with what `data` holds: by name, then by role, then by position."""

    def __init__(self, model: nn.Module, inputs: Inputs, kwargs: Mapping[str, Any]) -> None:
        self.model = model
        self.inputs = inputs
        self.kwargs = kwargs
        declared = parameters_of(model)
        self.variable = {parameter.kind for parameter in declared if parameter.kind in VARIABLE}
        self.parameters = [parameter for parameter in declared if parameter.kind not in VARIABLE]
        self.required = [parameter.name for parameter in self.parameters if parameter.default is Parameter.empty]
        # Labels could leak into the scores, and a part of the split could select rows: neither is offered.
        secret = [*inputs.own.names("labels"), *split_names(inputs.own.held)]
        self.withheld = {*secret, *(f"{name}_dict" for name in secret)} - {*self.required, *kwargs}
        # PyG's models take both kinds of edge input, and say which they ignore. Its loaders' batch_size counts seeds.
        self.ignored = {name for name in ("edge_weight", "edge_attr") if not getattr(model, f"supports_{name}", True)}
        self.ignored = (self.ignored | {"batch_size", "batch_size_dict"}) - {*self.required}
        usable = [parameter.name for parameter in self.parameters if parameter.name not in self.ignored]
        self.named = {name for name in usable if name in kwargs or inputs.get(name) is not None}

    def _from(self, name: str, *roles: str) -> Choices:
        """What `data` has of these roles, and no parameter takes by its name."""
        keys = [key for key in self.inputs.names(*roles) if key not in self.named]
        return [Argument(name, f"data.{key}", self.inputs.get(key)) for key in keys]

    def _takes(self, *roles: str) -> bool:
        return any(role_of(parameter.name) in roles for parameter in self.parameters)

    def _first_of_its_role(self, name: str) -> bool:
        """A second parameter for features or for the graph is about something else, such as a recurrent state."""
        role = role_of(name)
        roles = GRAPH_ROLES if role in GRAPH_ROLES else (role,)
        alike = [parameter.name for parameter in self.parameters if role_of(parameter.name) in roles]
        return role is None or (name == alike[0] and not self.named.intersection(alike))

    def _by_role(self, name: str) -> Choices:
        role = role_of(name)
        required = name in self.required
        whole: Choices = [Argument(name, "data", self.inputs.data)]
        if (by_type := f"{name}_dict") in self.inputs.held:  # `to_hetero` keeps the names of the parameters
            return [Argument(name, f"data.{by_type}", self.inputs.get(by_type))]
        if not self._first_of_its_role(name):
            return []
        if role in GRAPH_ROLES:
            return self._from(name, role, "adjacency" if role == "edges" else "edges")
        if role == "whole" and (required or not self.required):
            alone = len(self.required) <= 1 or self._takes(*GRAPH_ROLES)
            return whole if alone else self._from(name, *GRAPH_ROLES) + whole
        if role in ("weights", "attributes") and required:
            return self._from(name, role) or self._from(name, "weights", "attributes")[:1]
        if role in (*PER_EDGE_ROLES, "features") or (role == "labels" and required):
            return self._from(name, role)[:1]
        if name == "batch" and required and self.required[0] != name and (nodes := self.inputs.nodes()):
            return [Argument(name, ONE_GRAPH, torch.zeros(nodes, dtype=torch.long))]
        return []

    def _by_position(self, name: str) -> Choices:
        """Most models take the features, then the graph, then a value for each edge; or else `data` alone."""
        place = self.required.index(name)
        if len(self.required) == 1 and role_of(name) not in GRAPH_ROLES:
            return [Argument(name, "data", self.inputs.data), *self._from(name, "features")[:1]]
        if place < 2:
            features = self._from(name, "features")[:1]
            graphs = self._from(name, *GRAPH_ROLES)
            return features + graphs if place == 0 else graphs + features
        spare = self._from(name, *PER_EDGE_ROLES)
        return spare if len(spare) == 1 and role_of(name) is None else []

    def _may_be_dropped(self, name: str) -> bool:
        """Whether an optional argument that makes the model fail can be one that it was never given."""
        if role_of(name) == "attributes":
            return not any(getattr(module, "edge_dim", None) for module in self.model.modules())
        return role_of(name) not in ("features", "weights", *GRAPH_ROLES)

    def _choices(self, name: str) -> Choices:
        if name in self.kwargs:
            return [given_argument(name, self.kwargs[name], self.inputs, False)]
        if name in self.withheld or name in self.ignored:
            return [None]
        choices = self._by_role(name)
        if name in self.named:
            choices = [Argument(name, f"data.{name}", self.inputs.get(name))]
        if name not in self.required:
            return [*choices, None] if not choices or self._may_be_dropped(name) else choices
        if name not in self.named or self.required == [name]:
            offered = [choice.source for choice in choices if choice]
            choices += [choice for choice in self._by_position(name) if choice and choice.source not in offered]
        if not choices:
            raise InputError(f"the model's forward needs {name}, which data lacks; {HINT}")
        return choices

    def _variable_choices(self) -> Iterator[Choices]:
        """For `*args` and `**kwargs`: the usual inputs that no parameter takes. Each is left out if it must be."""
        by_name = Parameter.VAR_POSITIONAL not in self.variable
        wanted: list[Choices] = []
        if self.variable and not self._takes("whole"):
            if not self.parameters:
                wanted.append([*self._from("x", "features")[:1], Argument("data", "data", self.inputs.data)])
            if not self._takes(*GRAPH_ROLES) and len(self.required) < 2:
                keys = self.inputs.names(*GRAPH_ROLES)
                wanted.append([*(Argument(key, f"data.{key}", self.inputs.get(key)) for key in keys), None])
        for choices in wanted:
            if not any(choice and choice.name in self.kwargs for choice in choices):
                yield [choice and replace(choice, by_name=by_name) for choice in choices]
        if Parameter.VAR_KEYWORD in self.variable and not self._takes("whole"):
            mentioned = [key for key in self.inputs.held if key in texts_in_forward(self.model)]  # kwargs.get("pos")
            passed = {*self.named, *self.kwargs, *self.inputs.names("features", *GRAPH_ROLES)}
            for key in dict.fromkeys(self.inputs.per_edge() + mentioned):
                if key not in passed and key not in self.withheld:
                    yield [Argument(key, f"data.{key}", self.inputs.get(key), True), None]

    def calls(self) -> list[Call]:
        """A later call is tried only if the earlier ones fail."""
        names = [parameter.name for parameter in self.parameters]
        choices = [*map(self._choices, names), *self._variable_choices()]
        extra = [
            given_argument(name, value, self.inputs, True) for name, value in self.kwargs.items() if name not in names
        ]
        calls = [self._call(chosen) + extra for chosen in islice(product(*choices), MOST_CALLS)]
        calls = [call for call in calls if not _repeats(call)]
        if not calls:
            raise InputError(f"data has too few values for the parameters {', '.join(names)} of forward; {HINT}")
        return calls

    def may_follow(self, first: Call, call: Call, errors: Sequence[Exception]) -> bool:
        """Edge weights go into `**kwargs` unless the model has refused them by name. Other faults must show."""
        lost = {argument.name for argument in first} - {argument.name for argument in call}
        vital = [name for name in lost if role_of(name) in PER_EDGE_ROLES and not self._may_be_dropped(name)]
        return all(any(f"keyword argument '{name}'" in str(error) for error in errors) for name in vital)

    def _call(self, chosen: Sequence[Argument | None]) -> Call:
        """Arguments go by position until one is left out, and by name from there on."""
        keyword_only = {parameter.name for parameter in self.parameters if parameter.kind == Parameter.KEYWORD_ONLY}
        call = []
        gap = False
        for argument in chosen:
            if argument is None:
                gap = True
            else:
                by_name = gap or argument.by_name or argument.name in keyword_only
                call.append(replace(argument, by_name=by_name))
        return call

    def unused(self, call: Call) -> list[str]:
        """The values for each edge, and the adjacency matrices, that `data` has and the model is not given."""
        sources = {argument.source for argument in call}
        if "data" in sources or not call:
            return []
        return [key for key in self.inputs.per_edge() + self.inputs.names("adjacency") if f"data.{key}" not in sources]

    def rivals(self, call: Call) -> Iterator[Call]:
        """Calls that training may have made instead, such as with `data.edge_attr` as the optional `edge_weight`."""
        filled = {argument.name for argument in call} | self.ignored | self.withheld
        empty = [item.name for item in self.parameters if item.default is None and item.name not in filled]
        places = [name for name in empty if role_of(name) in ("weights", "attributes")]
        places = places or [name for name in empty[:1] if name not in ("batch", "size", "mask")]
        for key in self.unused(call):
            value = self.inputs.get(key)
            tensors = value.values() if isinstance(value, Mapping) else [value]
            if key in self.inputs.per_edge() and all(tensor.is_floating_point() for tensor in tensors):
                for name in places:
                    yield [*call, Argument(name, f"data.{key}", value, by_name=True)]
                if Parameter.VAR_POSITIONAL in self.variable:
                    yield [*call, Argument("last argument", f"data.{key}", value)]
