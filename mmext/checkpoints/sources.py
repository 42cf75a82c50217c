"""Turn a file name, URL or Hugging Face id into a local file."""

import hashlib
import re
import shutil
from http.client import HTTPException
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import urlopen

import torch

from mmext.errors import UserError
from mmext.files import replacing

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_HUB_FILES = ("model.safetensors", "pytorch_model.bin")
_FILE_SUFFIXES = (".pth", ".pt", ".bin", ".ckpt", ".tar", ".safetensors")
_CURE = "Download the weights on another machine and pass the file as --pretrained, or use --pretrained none."


def is_url(source: str) -> bool:
    return source.startswith(("http://", "https://"))


def local_file(source: str) -> Path:
    """Return `source` as a file, downloading it once if it is remote."""
    if is_url(source):
        return _download(source)
    path = Path(source).expanduser()
    for candidate in (path, *(path / name for name in _HUB_FILES)):
        if candidate.is_file():
            return candidate
    if _HUB_ID.fullmatch(source) and not source.endswith(_FILE_SUFFIXES) and not path.exists():
        return _from_hub(source)
    raise UserError(f"There is no weights file at {source}. Give a file, a URL or a Hugging Face id.")


def _download(url: str) -> Path:
    name = Path(urlparse(url).path).name
    # The address is part of the key, since different weights often share a file name.
    folder = Path(torch.hub.get_dir(), "mmext", hashlib.sha256(url.encode()).hexdigest()[:16])
    path = folder / (name or "weights")
    if path.is_file():
        return path
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with urlopen(url, timeout=60) as response, replacing(path) as partial, partial.open("wb") as file:
            shutil.copyfileobj(response, file)
            if response.length:  # torch.hub would cache such a file as whole
                raise OSError(f"the transfer ended {response.length} bytes early")
    except (OSError, HTTPException) as error:
        raise UserError(f"Could not download {url}: {error}.\n{_CURE}") from error
    return path


def _from_hub(repository: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    for name in _HUB_FILES:
        if isinstance(cached := try_to_load_from_cache(repository, name), str):
            return Path(cached)
    errors = []
    for name in _HUB_FILES:
        try:
            return Path(hf_hub_download(repository, name))
        except Exception as error:  # the hub's errors share no base class
            errors.append(error)
    reason = str(errors[0]).strip().partition("\n")[0]
    raise UserError(f"{repository} is not a file, and Hugging Face did not serve it: {reason}\n{_CURE}")
