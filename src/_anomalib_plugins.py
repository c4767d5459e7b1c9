"""Load the ``anomalib.models`` entry points as soon as anomalib has imported its own models.

anomalib reads no entry points. A ``.pth`` file imports this module at every Python start, so it is outside the
package and imports nothing until anomalib is.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType

_GROUP = "anomalib.models"


def _load_plugins(models: "ModuleType") -> None:
    import warnings
    from importlib.metadata import entry_points

    for entry_point in entry_points(group=_GROUP):
        module = sys.modules.get(entry_point.module)
        if module is not None and not hasattr(module, entry_point.attr):
            continue  # it is importing anomalib right now, and registers itself when done
        try:
            setattr(models, entry_point.name, entry_point.load())
        except Exception as error:  # noqa: BLE001 (a broken plugin must not take anomalib down)
            warnings.warn(f"anomalib plugin {entry_point.name} failed to load: {error!r}", stacklevel=1)


class _Finder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":  # noqa: ARG002
        if name != _GROUP or getattr(self, "searching", False):
            return None
        from importlib.util import find_spec

        self.searching = True
        try:
            spec = find_spec(name)
        finally:
            self.searching = False
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_then_load_plugins(module: "ModuleType") -> None:
                execute(module)
                _load_plugins(module)

            spec.loader.exec_module = execute_then_load_plugins  # type: ignore[method-assign]
        return spec


sys.meta_path.insert(0, _Finder())
