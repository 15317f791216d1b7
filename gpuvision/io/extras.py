"""Libraries that only some users need. They are imported on first use."""

import importlib
from typing import Any


def require(module: str, purpose: str, extra: str = "io") -> Any:
    """Import a module, or say which extra provides it. Example: `h5py = require("h5py", "Reading HDF5")`"""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(f'{purpose} needs {package}. Run: pip install "gpuvision[{extra}]"') from error
