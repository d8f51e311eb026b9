"""Loading a module of the `onnx` package without the package.

`import onnx` doubles the time of a command, mostly in `ml_dtypes`, which few models need. This file
alone knows where onnx keeps its parts. One that has no file of its own comes from the package.
"""

from __future__ import annotations

import importlib
import sys
import threading
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import Any

_LOCK = threading.Lock()
_loaded: dict[str, ModuleType] = {}


class _HandOver(MetaPathFinder, Loader):
    """Gives a later `import onnx` the modules that are loaded, since one cannot be loaded twice."""

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _loaded else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _loaded[spec.name]

    def exec_module(self, module: ModuleType) -> None:
        pass


def _load_alone(name: str) -> ModuleType | None:
    package = None if "onnx" in sys.modules else find_spec("onnx")
    spec = package and PathFinder.find_spec(name, package.submodule_search_locations)
    if not (spec and spec.loader):
        return None
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    # onnx 1.19's compiled module lists itself, and would then never become the package's attribute.
    sys.modules.pop(name, None)
    if not _loaded:
        sys.meta_path.insert(0, _HandOver())
    return module


def _part(name: str) -> ModuleType:
    with _LOCK:
        if name not in _loaded:
            _loaded[name] = _load_alone(name) or importlib.import_module(name)
    return _loaded[name]


def messages() -> ModuleType:
    """Return the module of protobuf classes."""
    return _part("onnx.onnx_ml_pb2")


def native() -> Any:
    """Return the compiled `defs`, `checker` and `shape_inference`, which take encoded messages."""
    return _part("onnx.onnx_cpp2py_export")


def default_value(attribute: Any) -> Any:
    """Return an AttributeProto, as a schema's `default_value` does once all of onnx is loaded."""
    return messages().AttributeProto.FromString(attribute._default_value)
