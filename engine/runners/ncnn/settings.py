"""A configuration as ncnn's `net.opt` settings."""

from typing import Literal

from ...config import Config
from .options import ncnn_options

_OURS_ONLY = ("weights", "storage", "isa", "coopmat", "shared")


def ncnn_settings(config: str, language: Literal["c++", "python"]) -> str:
    """Source code that sets up an `ncnn::Net` as near to `config` as ncnn allows."""
    parsed = Config.parse(config)
    python = language == "python"
    comment, end = ("#", "") if python else ("//", ";")
    lines = [f"{comment} {parsed}. Set these before load_param.", "net = ncnn.Net()" if python else "ncnn::Net net;"]
    for name, value in ncnn_options(parsed).items():
        lines.append(f"net.opt.{name} = {value if python else str(value).lower()}{end}")
    if parsed.device is not None:
        lines.append(f"net.set_vulkan_device({parsed.device}){end}")
    if parsed.fuse == "on":
        lines.append(f"{comment} fuse=on: run ncnnoptimize on the model.")
    settings = parsed.settings()
    keys = [*_OURS_ONLY, *(["pack"] if parsed.pack != "1" else [])]
    if lacking := [f"{key}={settings[key]}" for key in keys if key in settings]:
        lines.append(f"{comment} Not carried over, since ncnn chooses for itself: {', '.join(lacking)}.")
    return "\n".join(lines) + "\n"
