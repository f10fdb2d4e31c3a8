"""peewee, without the cost of drivers that a SQLite ledger has no use for."""

import builtins
from functools import cache
from importlib import import_module, util
from types import ModuleType
from typing import Any

_SERVER_DRIVERS = ("psycopg", "pymysql", "MySQLdb")


@cache
def load_peewee(postgres: bool) -> ModuleType:
    """Importing peewee imports every driver that is installed, which can double a command's time.

    SQLite gets a private copy that finds none, so the host's own `import peewee` is unaffected.
    """
    spec = None if postgres else util.find_spec("peewee")
    if spec is None or spec.loader is None:
        return import_module("peewee")
    module = util.module_from_spec(spec)
    vars(module)["__builtins__"] = vars(builtins) | {"__import__": _import_but_drivers}
    spec.loader.exec_module(module)
    return module


def _import_but_drivers(name: str, *args: Any) -> ModuleType:
    if name.startswith(_SERVER_DRIVERS):
        raise ImportError(name)
    return __import__(name, *args)
