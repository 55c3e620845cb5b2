"""A class in a user's file, named as `FILE.py:CLASS`."""

import sys
import traceback
from pathlib import Path
from types import ModuleType

from nlgcl_recbole.errors import UserError, suggestion


def is_file(model: str) -> bool:
    return model.endswith(".py") or model.rpartition(":")[0].endswith(".py")


def load_class(model: str) -> type:
    """The file is run anew, and can import its neighbours as a script can."""
    file, _, name = model.rpartition(":")
    if not file.endswith(".py"):
        raise UserError(f"Name the class too, as in {model}:MyModel.")
    path = Path(file).expanduser().absolute()
    try:
        source = path.read_bytes()
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read the model in {file}: {error}") from None
    # No import statement finds this name, so a file called `torch.py` replaces nothing.
    module = ModuleType(f"<{path.stem}>")
    module.__file__, sys.modules[module.__name__] = str(path), module
    sys.path.append(str(path.parent))
    try:
        exec(compile(source, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}," for frame in frames if frame.filename == str(path)]
        raise UserError(
            f"{file}{''.join(lines[-1:])} raised {type(error).__name__}: {error}"
        ) from error
    finally:
        sys.path.remove(str(path.parent))
    classes = {key: value for key, value in vars(module).items() if isinstance(value, type)}
    if name not in classes:
        raise UserError(f"{file} has no class {name!r}.{suggestion(name, classes)}")
    return classes[name]
