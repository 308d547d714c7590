"""What every notebook starts with: its checked parameters, its graph, and the protocols on that graph."""

import os
import re
import shutil
import textwrap
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import pandas as pd
from matplotlib.figure import Figure

from ...calibrators.registry import CALIBRATORS, make_calibrator
from ...core import storage
from ...core.errors import check_choice
from ...core.notes import codes_of, progress
from ...core.numerics import pick_device
from ...core.predictions import Predictions, check_predictions
from ...core.split import parts_of
from ...datasets.catalogue import ABOUT, CATALOGUE
from ...datasets.graph_file import checked_graph
from ...datasets.graphs import dataset_name, find_graph, load_graph
from ...datasets.splits import public_split, split_remark
from ...files.predictions import load_predictions
from ...metrics.scores import accuracy
from ...training.config import TrainConfig
from ..protocols import hsu
from ..protocols.ferrini import MORE_CALIBRATORS, Ferrini, Tuning
from ..protocols.measures import EMBEDDINGS, KERNELS, Fits, fitted, remembering
from ..protocols.profiles import REDUCED, REDUCTION, get_profile
from ..protocols.runner import Job, Runner
from ..protocols.settings import HSU_CALIBRATORS
from ..protocols.store import digest
from ..protocols.tables import to_csv
from .parameters import COMMON, EXTRAS, as_seeds, refuse_unknown

AUDIT_SOURCE = "audit-source.txt"  # says whose audit a folder holds
AUDIT_FILES = ("audit.html", "calibrated.npz", "calibrator.npz", "acceptance.npz", "threshold.npz")
DIGEST = re.compile(" [0-9a-f]{8}$")  # at the end of a source
FILE_OPTIONS = ("edges", "features", "id", "label", "split", "groups", "prob", "logit", "positive")
CLEAR_LEAD = 0.02  # of accuracy, over always naming the commonest class
TEXT_WIDTH = 100


def _checked_names(argument: str, names: Collection[str], choices: Collection[str]) -> list[str]:
    names = [names] if isinstance(names, str) else list(names)
    for name in names:
        check_choice(f"each of {argument}", name, choices)
    return names


def _folder_name(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", name)[:60].strip("._") or "model"


def _inner_folder(folder: Path, source: str) -> Path:
    return folder / f"{_folder_name(source.split(' ')[0])}-{digest([], source)[:8]}"


def _set_aside(folder: Path, source: str) -> None:
    """Move the results in `folder`, which are those of `source`, into a folder inside it."""
    results = [*(folder / name for name in (AUDIT_SOURCE, *AUDIT_FILES)), *folder.glob("figures/*.png")]
    for path in filter(Path.exists, [*results, *folder.glob("tables/*.csv")]):
        target = _inner_folder(folder, source) / path.relative_to(folder)
        target.parent.mkdir(parents=True, exist_ok=True)
        if path.parent == folder or path.name == "decisions.csv":
            path.replace(target)
        else:  # the other figures and tables may belong to other notebooks
            shutil.copy(path, target)


def _audit_folder(folder: Path, source: str, *, unmarked_is_ours: bool) -> Path:
    """`folder`, unless it holds the audit of another model; then a folder inside it, named after the `source`.

    A source is a name and a digest. Under the same name the model was retrained, and its earlier results move aside.
    `unmarked_is_ours` says whose audit it is in a folder that does not record its source.
    """
    with storage.naming(folder):
        ours = unmarked_is_ours
        if (folder / AUDIT_SOURCE).exists():
            earlier = (folder / AUDIT_SOURCE).read_text(encoding="utf-8", errors="replace").strip()
            ours = DIGEST.sub("", earlier) == DIGEST.sub("", source.strip())
            if ours and earlier != source.strip():
                _set_aside(folder, earlier)
        taken = not ours and any((folder / name).exists() for name in AUDIT_FILES)
    if taken:
        folder = _inner_folder(folder, source)
    storage.write_text(folder / AUDIT_SOURCE, f"{source}\n")
    return folder


class Study:
    """One graph at one profile. Trainings go through the run store, so notebooks share them and each runs alone.

    Every argument may also be given as text, as papermill passes it.

    Args:
        dataset: a name or path, as in `load_graph`, or a PyG `Data`. Nothing is downloaded until it is needed.
        profile: how much to run: `smoke`, `quick` or `paper`. On a graph of over 100,000 edges, `quick` is reduced.
        seeds: in place of the profile's, for both papers' protocols.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        output_dir: where figures and tables go; by default `output/NAME`.
        extras: a notebook's own parameters, which come back converted in the dict `extras`.

    Attributes:
        name, label: the graph's name; and the same for titles, with a remark on what limits the numbers.
        reduced: whether `quick` was reduced for the graph's size.
        backbones, max_epochs: the backbones that the profile trains, and the most epochs that it allows.

    >>> study = gu.experiments.Study("synthetic", "smoke", seeds="[3, 1]")
    >>> study.seeds, study.graph.num_nodes
    ([3, 1], 2000)
    """

    def __init__(
        self,
        dataset: Any = "cora",
        profile: str = "quick",
        seeds: Sequence[int] | str | None = None,
        device: str = "auto",
        output_dir: storage.PathLike | None = None,
        **extras: object,
    ) -> None:
        refuse_unknown([*COMMON, *extras])
        for name in extras:
            check_choice("a parameter's name", name, EXTRAS)
        self.extras: dict[str, Any] = {name: EXTRAS[name](name, value) for name, value in extras.items()}
        self.profile = profile
        self.device = str(pick_device(device))
        edges = self._open(dataset)
        self._profile = get_profile(profile, edges)
        self.reduced = self._profile is REDUCED
        self.backbones = self._profile.backbones
        self.max_epochs = self._profile.config(TrainConfig()).max_epochs
        given = as_seeds(seeds)
        self.seeds = given or list(range(self._profile.seeds))
        self._hsu_seeds = given or list(range(self._profile.hsu_runs))
        self._fits: Fits = {}
        self._chosen_dir = None if output_dir is None else Path(str(output_dir))
        self.output_dir = self._chosen_dir or Path("output", self.name)
        self.label = Path(self.extras["predictions"]).name if self.extras.get("predictions") else self._graph_label()

    def _open(self, dataset: Any) -> int:
        """Name the graph, refuse a mistyped one, and count its edges. That needs no download."""
        if not isinstance(dataset, str | os.PathLike | int):
            self.name = _folder_name(str(getattr(dataset, "name", None) or "graph"))
            self.graph = checked_graph(dataset, self.name)
            return self.graph.num_edges
        self._dataset = str(dataset)
        self.name = dataset_name(self._dataset)
        path = find_graph(self._dataset)
        if self.extras.get("predictions"):
            return 0
        if path or self.name not in CATALOGUE:
            return self.graph.num_edges
        return CATALOGUE[self.name].edges

    def _graph_label(self) -> str:
        remarks = []
        if self.name == "synthetic":
            remarks.append("a generated graph")
        if "graph" in vars(self) and "no_features" in codes_of(self.graph.get("notes", [])):
            remarks.append("features made from the edges")
        if self.profile == "smoke":
            remarks.append("smoke profile: not a result")
        if self.reduced:
            remarks.append("reduced for its size")
        return f"{self.name} ({'; '.join(remarks)})" if remarks else self.name

    def __repr__(self) -> str:
        lines = [f"{self.label}: profile {self.profile}, seeds {self.seeds}"]
        if self.reduced:
            lines.append(REDUCTION)
        return "\n".join(lines + self.notes if "graph" in vars(self) else lines)

    @cached_property
    def graph(self) -> Any:
        """The PyG `Data` of the data set."""
        return load_graph(self._dataset)

    @property
    def notes(self) -> list[str]:
        """What was guessed when the graph was read, and what stands in for its features or its split."""
        return [*self.graph.get("notes", []), *filter(None, [split_remark(self.graph)])]

    @property
    def about(self) -> str:
        """What the graph's nodes, edges, features and classes are, if it is a known one."""
        same_size = self.name not in CATALOGUE or CATALOGUE[self.name].nodes == self.graph.num_nodes
        if self.name in ABOUT and same_size:
            return ABOUT[self.name]
        return "This is a graph of your own, so only you know what its nodes, edges, features and classes are."

    def own_predictions(self) -> Predictions | None:
        """The file that the parameter `predictions` names, read with the other parameters; or None without one."""
        if not self.extras.get("predictions"):
            return None
        options = {name: self.extras[name] for name in FILE_OPTIONS if name in self.extras}
        pred = load_predictions(self.extras["predictions"], **options)
        check_predictions(pred)
        return cast(Predictions, pred)

    def progress(self, items: Iterable[Any], title: str) -> Iterable[Any]:
        """The `items`, with a progress bar under this `title`."""
        return progress(items, title)

    def answer(self, *sentences: str, model: Predictions | None = None) -> None:
        """Print computed `sentences`, after any reason not to take them for a finding.

        The reasons are the smoke profile, and a `model` that is hardly more often right than the commonest class.

        >>> gu.experiments.Study("synthetic", "smoke").answer("Yes.")
        This is no result: the smoke profile only tries out the code.
        Yes.
        """
        doubts = []
        if self.profile == "smoke" and not self.extras.get("predictions"):
            doubts.append("This is no result: the smoke profile only tries out the code.")
        elif model is not None:
            probs, labels = model.scored()
            right, commonest = accuracy(probs, labels), int(labels.bincount().max()) / len(labels)
            if right < commonest + CLEAR_LEAD:
                doubts.append(
                    f"Take care: a model here is right on {right:.1%} of its test nodes, and naming the commonest "
                    f"class gives {commonest:.1%}. A model that has learned little can still be well calibrated."
                )
        for sentence in filter(None, [*doubts, *sentences]):
            print(textwrap.fill(sentence, TEXT_WIDTH, subsequent_indent="  "))

    @cached_property
    def _runner(self) -> Runner:
        return Runner(self.graph, self._profile, self.device)

    @cached_property
    def tuning(self) -> Tuning:
        """Ferrini's search, by validation NLL.

        `grid` is a table of widths, depths and dropout rates, and `grid_choice` its best `TrainConfig`. `second`
        varies that one's feature scaling and weight decay, and `choice` is the best of those.
        """
        return Ferrini(self._runner, self.seeds).tune()

    def public_run(self, config: TrainConfig) -> Predictions:
        """The `Predictions` of `config`, trained on the public split with the first seed.

        >>> gu.experiments.Study("synthetic", "smoke").public_run(gu.TrainConfig(hidden=16)).embedding.shape
        torch.Size([2000, 16])
        """
        job = Job(public_split(self.graph), self._profile.config(config), self.seeds[0])
        return self._runner.predictions([job])[0]

    def global_table(self, more: Collection[str] = MORE_CALIBRATORS) -> pd.DataFrame:
        """Ferrini's Table 1: a row for each `method` and `seed`, with the test nodes' metrics as fractions.

        Args:
            more: the names of calibrators to add to the nine of Hsu et al. By default, those of a sweep's table.
        """
        more = _checked_names("more", more, CALIBRATORS)
        with remembering(self._fits):
            return Ferrini(self._runner, self.seeds).global_rows(self.tuning, more)

    def local_table(self, *, embedding: str = "hidden", kernel: str = "d2/gamma") -> pd.DataFrame:
        """Ferrini's Tables 2 and 3: a row for each model, seed, γ and bin count. Rows without `gamma` are at ESS 30.

        The defaults follow the paper's text. Its numbers fit `logits` with `d2/2gamma2` better.

        Args:
            embedding: where the distance d between two nodes is taken: `hidden`, the last hidden layer, or `logits`.
            kernel: `d2/gamma` weighs a node by exp(-d²/γ), and `d2/2gamma2` by exp(-d²/2γ²).

        >>> table = gu.experiments.Study("synthetic", "smoke").local_table(embedding="logits", kernel="d2/2gamma2")
        >>> table["gamma"].dropna().unique().tolist()
        [0.1, 0.5, 0.7, 1.0, 2.0, 5.0]
        """
        check_choice("embedding", embedding, EMBEDDINGS)
        check_choice("kernel", kernel, KERNELS)
        return Ferrini(self._runner, self.seeds).local_rows(self.tuning, embedding, kernel)

    def hsu_runs(self, backbone: str = "gcn", *, most: int = 15, **changes: Any) -> list[Predictions]:
        """The `Predictions` of the first runs of Hsu's protocol.

        Args:
            backbone: `gcn`, `gat`, `sage`, `modern_gcn` or a registered one.
            most: the largest number of runs; the profile or the seeds may give fewer.
            changes: fields of `TrainConfig`, in place of the authors' values.

        >>> len(gu.experiments.Study("synthetic", "smoke", seeds=[0, 1]).hsu_runs(weight_decay=0))
        2
        """
        jobs = [hsu.hsu_job(self._runner, backbone, seed, **changes) for seed in self._hsu_seeds[:most]]
        return self._runner.predictions(jobs)

    def hsu_table(
        self, backbone: str = "gcn", calibrators: Collection[str] = CALIBRATORS, *, local: bool = True
    ) -> pd.DataFrame:
        """Hsu's protocol: a row for each `seed`, `method` and `recipe`, with the test nodes' metrics as fractions.

        Args:
            backbone: `gcn`, `gat`, `sage`, `modern_gcn` or a registered one.
            calibrators: their names. The model itself is always there, as `uncalibrated`.
            local: whether to add the local bias.

        >>> table = gu.experiments.Study("synthetic", "smoke").hsu_table("gcn", ["vs"], local=False)
        >>> table["method"].tolist()
        ['uncalibrated', 'vs']
        """
        calibrators = _checked_names("calibrators", calibrators, ["uncalibrated", *CALIBRATORS])
        with remembering(self._fits):
            return hsu.calibrator_rows(self._runner, backbone, self._hsu_seeds, calibrators, local=local)

    def calibrator(self, name: str, backbone: str = "gcn", **changes: Any) -> Any:
        """An unfitted calibrator with its authors' recipe and settings for this graph and `backbone`, then `changes`.

        >>> gu.experiments.Study("pubmed").calibrator("gats", "gat").weight_decay
        0.2
        """
        return make_calibrator(name, **self._options(name, backbone) | changes)

    def fit(self, pred: Predictions, name: str, backbone: str = "gcn", **changes: Any) -> Any:
        """That calibrator, fitted on `pred` as in the tables. A slow fit that a table has made is not made again.

        >>> study = gu.experiments.Study("synthetic", "smoke")
        >>> study.fit(study.hsu_runs()[0], "gats", heads=2).state["theta"].shape
        torch.Size([6, 2])
        """
        with remembering(self._fits):
            return fitted(pred, name, **self._options(name, backbone) | changes)

    def _options(self, name: str, backbone: str) -> dict[str, Any]:
        check_choice("a calibrator's name", name, CALIBRATORS)
        recipe = {"recipe": "hsu"} if name in HSU_CALIBRATORS else {}
        return {"device": self.device} | self._profile.options(name, self.name, backbone) | recipe

    def _is_on_graph(self, pred: Predictions) -> bool:
        if "graph" not in vars(self) or self.extras.get("predictions") or pred.edge_index is None:
            return False  # a graph that was never loaded is not downloaded to find out
        return pred.labels.equal(self.graph.y.cpu()) and pred.edge_index.equal(self.graph.edge_index.cpu())

    def turn_to(self, pred: Predictions) -> Predictions:
        """From here on, name titles and `output_dir` after `pred`, which may be about any graph.

        Where the folder holds the audit of another model, a folder inside it is taken. Where it holds that of an
        earlier model of the same name, those results move into a folder inside it.

        Returns:
            `pred`, with the new `label` as its name.

        >>> study = gu.experiments.Study()
        >>> pred = study.turn_to(gu.Predictions(logits=[1.5, -1.0], name="fraud model"))
        >>> study.label, study.output_dir.as_posix()
        ('fraud model', 'output/fraud_model')
        """
        check_predictions(pred)
        name = pred.name or "your model"
        on_graph = self._is_on_graph(pred)
        if on_graph:
            where = f" on {self._graph_label()}"
            name = name.removesuffix(where)
            self.label = name + where
            source = f"{name} on {self.name}"
            usual = self.name
        else:
            file = self.extras.get("predictions")
            self.label = Path(file).name if file else name
            content = [pred.logits, pred.labels, *map(pred.mask, parts_of(pred.split))]
            source = f"{self.label} {digest(content)[:8]}"
            usual = _folder_name(Path(file).stem if file else name)
        self.output_dir = _audit_folder(self._chosen_dir or Path("output", usual), source, unmarked_is_ours=on_graph)
        return pred.replace(name=self.label)

    def save_figure(self, figure: Figure, name: str, title: str) -> None:
        """Give the figure the `title` and the study's `label`, and write it to `figures/NAME.png` in `output_dir`."""
        figure.suptitle(f"{title}: {self.label}", parse_math=False)
        with storage.atomic(self.output_dir / "figures" / f"{name}.png") as file:
            figure.savefig(file, format="png")

    def save_table(self, table: pd.DataFrame, name: str) -> pd.DataFrame:
        """Write the table to `tables/NAME.csv` in `output_dir`, and return it for display. Both show the `label`.

        Text that a spreadsheet would run as a formula is written so that it stays text.

        >>> import pandas as pd
        >>> _ = gu.experiments.Study("cora").save_table(pd.DataFrame({"ece": [1.5]}), "mine")
        >>> pd.read_csv("output/cora/tables/mine.csv").to_dict("records")
        [{'ece': 1.5, 'dataset': 'cora'}]
        """
        flat = table.set_axis([" ".join(map(str, c)) if isinstance(c, tuple) else c for c in table], axis=1)
        flat = flat.reset_index(drop=isinstance(table.index, pd.RangeIndex)).assign(dataset=self.label)
        storage.write_text(self.output_dir / "tables" / f"{name}.csv", to_csv(flat))
        return table.rename_axis(columns=[self.label, *table.columns.names[1:]])
