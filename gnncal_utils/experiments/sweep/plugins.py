"""A user's modules that register methods, imported here and in every worker."""

import importlib
import sys
import threading
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType

from ...calibrators.custom import REGISTERED
from ...core.errors import InputError
from ...core.fingerprint import fingerprint
from ...training.config import BUILDERS

_LOADING = threading.Lock()


@dataclass(frozen=True)
class Plugin:
    """A module and the digest of each method that it registers. A single file travels as its `source`."""

    name: str
    folder: str  # where its own imports are looked for too
    file: str | None
    source: bytes | None
    methods: tuple[tuple[str, str], ...] = ()


_loaded: dict[str, Plugin] = {}  # in this process, by name


def _own_methods() -> dict[str, object]:
    """All that users have registered, under names such as `calibrator mine`."""
    calibrators = {f"calibrator {name}": kind for name, kind in REGISTERED.items()}
    return calibrators | {f"backbone {name}": build for name, build in BUILDERS.items()}


def _located(given: str) -> Plugin:
    """A name is looked for in the current folder too, as `python -m` does."""
    if given.endswith(".py"):
        path = Path(given).expanduser().resolve()
        return Plugin(path.stem, str(path.parent), str(path), path.read_bytes())
    if not all(part.isidentifier() for part in given.split(".")):
        raise InputError("name a module, such as my_methods, or a file that ends in .py")
    if Path(f"{given}.py").is_file():
        return _located(f"{given}.py")
    return Plugin(given, str(Path.cwd()), None, None)


def _execute(plugin: Plugin) -> None:
    if plugin.folder not in sys.path:
        sys.path.append(plugin.folder)
    importlib.invalidate_caches()
    if plugin.source is None:
        importlib.import_module(plugin.name)
        return
    # Under a name of its own, a file called `test.py` or `random.py` hides no other module.
    module = ModuleType(f"gnncal_plugin_{plugin.name}")
    module.__file__ = plugin.file
    sys.modules[module.__name__] = module
    exec(compile(plugin.source, plugin.file or plugin.name, "exec"), vars(module))


def _load(plugin: Plugin) -> Plugin:
    """Run the module, and return it with the methods that it registered."""
    before = _own_methods()
    _execute(plugin)
    new = {name: method for name, method in _own_methods().items() if before.get(name) is not method}
    methods = tuple((name, fingerprint(method)) for name, method in sorted(new.items()))
    if not methods and plugin.name in _loaded and plugin.source is None:  # Python imports a module only once
        methods = _loaded[plugin.name].methods
    _loaded[plugin.name] = replace(plugin, methods=methods)
    return _loaded[plugin.name]


def _in_one_line(error: Exception, plugin: Plugin | None) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if plugin and frame.filename == plugin.file]
    place = f"line {lines[-1]}: " if lines else ""
    return f"{place}{error}" if isinstance(error, InputError) else f"{place}{type(error).__name__}: {error}"


def load_plugins(names: Sequence[str]) -> tuple[Plugin, ...]:
    """Import each module or `.py` file, and return what a worker needs to do the same."""
    plugins = []
    sources: dict[str, str] = {}
    for given in dict.fromkeys(names):
        plugin = None
        try:
            plugin = _located(given)
            plugin = _load(plugin)
        except Exception as error:
            raise InputError(f"--plugin {given}: {_in_one_line(error, plugin)}") from None
        if not _own_methods():
            raise InputError(f"--plugin {given} calls neither gu.register_calibrator nor gu.register_backbone")
        for method, _ in plugin.methods:
            if sources.setdefault(method, given) != given:
                raise InputError(f"--plugin {sources[method]} and --plugin {given} both register the {method}")
        plugins.append(plugin)
    return tuple(plugins)


def load_in_worker(plugins: Sequence[Plugin]) -> None:
    """A worker may outlive a sweep, or have its own copy of a package. Its methods must be those of the sweep."""
    with _LOADING:
        for plugin in plugins:
            if _loaded.get(plugin.name) == plugin:
                continue
            _execute(plugin)
            here = _own_methods()
            for name, digest in plugin.methods:
                if name not in here or fingerprint(here[name]) != digest:
                    raise InputError(
                        f"a worker has another version of the {name}; give all workers the same Python and the same "
                        f"modules for {plugin.name}, and restart them"
                    )
            _loaded[plugin.name] = plugin
