"""Where compiled code is kept. Files are named by a hash of what made them, so none is ever stale."""

import hashlib
import os
import tempfile
from pathlib import Path


def root() -> Path:
    if chosen := os.environ.get("GPUVISION_CACHE"):
        return Path(chosen).absolute()
    import platformdirs

    return platformdirs.user_cache_path("gpuvision")


def folder(name: str) -> Path:
    path = root() / name
    path.mkdir(parents=True, exist_ok=True)
    return path


def digest(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:20]


def write(path: Path, content: bytes) -> None:
    """Write and then rename, so that another process never reads half a file."""
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(content)
    os.replace(file.name, path)
