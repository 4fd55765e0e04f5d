"""Loads a user's function from its file, digests its code, and says where it failed."""

import contextlib
import dis
import functools
import hashlib
import importlib
import inspect
import numbers
import runpy
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from gpt.devices.virtual_devices import reserve_threads
from gpt.errors import ModelError

_OWN_PACKAGES = {"gpt", "calib", "data", "experiments"}
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
_loading = threading.RLock()


def read_from_file(
    path: str, name: str, flag: str = "--attention", kinds: tuple[type, ...] = ()
) -> Any:
    """Runs a Python file, and returns what it defines as `name`: a function, or one of `kinds`."""
    file = Path(path).expanduser()
    if not file.is_file():
        raise ModelError(f"{flag}: there is no file {path}. Check the path.")
    reserve_threads()  # the file may start JAX
    try:
        with _loading, _importing_from(file.resolve().parent):
            defined = runpy.run_path(str(file))
    except (Exception, SystemExit) as error:
        line = _last_line_in(str(file), error) or getattr(error, "lineno", 1)
        raise ModelError(f"{path}, line {line}: {type(error).__name__}: {error}. Fix it.") from None
    if name not in defined:
        usable = (
            key
            for key, value in defined.items()
            if inspect.isfunction(value) or isinstance(value, kinds)
        )
        functions = ", ".join(usable)
        fault = f"{path} does not define {name!r}" if name else f"Give a function, as {path}:NAME"
        raise ModelError(f"{fault}. Its functions: {functions or 'none'}.")
    return defined[name]


def located(kind: str, function: Callable[..., object], error: BaseException | None = None) -> str:
    """Names a function with its file and line, as in `mine.py, line 3: the selector f`.

    Args:
        kind: what the function is for, such as "selector".
        function: the user's function.
        error: what it raised, if it did. The line is then the one that raised.

    Returns:
        The start of an error message, which includes `error` if there is one.
    """
    inner = inspect.unwrap(getattr(function, "func", function))
    code = getattr(inner, "__code__", None) or getattr(inner.__call__, "__code__", None)
    raised = "" if error is None else f" raised {type(error).__name__}: {error}"
    if code is None:
        return f"The {kind} {function!r}{raised}"
    line = _last_line_in(code.co_filename, error) or code.co_firstlineno
    return f"{code.co_filename}, line {line}: the {kind} {code.co_name}{raised}"


def code_digest(function: object) -> str:
    """Digests a user's function, with the functions that it calls and the constants it reads.

    Args:
        function: the function. Comments, and the code of libraries, do not count.

    Returns:
        The version of Python, whose bytecode it covers, and after a colon the digest.
    """
    content = repr(_code_facts(function, ())).encode()
    return f"{sys.implementation.cache_tag}:{hashlib.sha256(content).hexdigest()[:16]}"


def is_other_code(first: str | None, second: str | None) -> bool:
    """Whether two results of `code_digest` show a difference. Those of two Pythons never do."""
    if first is None or second is None:
        return False
    return first != second and first.partition(":")[0] == second.partition(":")[0]


def _code_facts(value: object, callers: tuple[object, ...]) -> object:
    """Lists and dictionaries are left out, because a function may use them as caches."""
    match value:
        case str() | bytes() | numbers.Number():
            return value
        case tuple():
            return [_code_facts(each, callers) for each in value]
        case functools.partial():
            return _code_facts((value.func, value.args, *value.keywords.items()), callers)
        case CodeType():
            return value.co_code, value.co_names, _code_facts(value.co_consts, callers)
        case FunctionType() if value not in callers and _is_users(value.__globals__):
            parts = value.__code__, value.__defaults__, *_values_read(value)
            return _code_facts(parts, (*callers, value))
    return None


def _values_read(function: FunctionType) -> Iterator[object]:
    """`inspect.getclosurevars` would take the attribute in `evidence.seed` for a global `seed`."""
    yield from (function.__kwdefaults__ or {}).values()
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # the variable has no value yet
            yield cell.cell_contents
    codes = [function.__code__]
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        steps = (step for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
        yield from (function.__globals__.get(step.argval) for step in steps)


@contextlib.contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Lets a file import its neighbours as a script does, and keeps them from every other file.

    Python remembers a module by its name alone, so two folders' `settings.py` would otherwise be
    one module, and an edit to it would go unnoticed.
    """
    neighbours = {path.stem for path in folder.glob("*.py")}
    neighbours |= {path.parent.name for path in folder.glob("*/__init__.py")}
    hidden = {}
    for name, module in list(sys.modules.items()):
        file = _users_path(module) if name.partition(".")[0] in neighbours else None
        # A neighbour that the user's own program has imported stays shared with that program.
        if file and not file.is_relative_to(folder / name.partition(".")[0]):
            hidden[name] = sys.modules.pop(name)
    known, wrote_no_bytecode = set(sys.modules), sys.dont_write_bytecode
    sys.dont_write_bytecode = True  # cached bytecode misses an edit made within a second
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        new = [name for name in sys.modules.keys() - known if name.partition(".")[0] not in known]
        for name, file in [(name, _users_path(sys.modules[name])) for name in new]:
            if file and file.is_relative_to(folder):
                del sys.modules[name]
        sys.modules.update(hidden)
        sys.path.remove(str(folder))
        sys.dont_write_bytecode = wrote_no_bytecode


def _is_users(module_globals: dict[str, Any]) -> bool:
    """Whether a module is no part of Python, of tare or of an installed library."""
    package = str(module_globals.get("__name__")).partition(".")[0]
    is_installed = _LIBRARY_FOLDERS.intersection(Path(module_globals.get("__file__") or "").parts)
    return not (is_installed or package in _OWN_PACKAGES or package in sys.stdlib_module_names)


def _users_path(module: object) -> Path | None:
    """The path of a user's module without its suffix, or None for any other module."""
    facts = getattr(module, "__dict__", {})
    file = facts.get("__file__") or next(iter(facts.get("__path__") or ()), None)
    return Path(file).parent.resolve() / Path(file).stem if file and _is_users(facts) else None


def _last_line_in(file: str, error: BaseException | None) -> int | None:
    frames = traceback.extract_tb(error.__traceback__ if error else None)
    return next((frame.lineno for frame in reversed(frames) if frame.filename == file), None)
