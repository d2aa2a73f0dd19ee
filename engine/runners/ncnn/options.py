"""What a configuration is in ncnn's terms. Nothing here needs the `ncnn` package."""

from ...config import NCNN, NCNN_VULKAN, Config

DELETED_BY_TOOLS = "ncnnoptimize and ncnn2int8 delete masks, so run them first and mask last."

POWERSAVE = {"all": 0, "little": 1, "big": 2}
"""For `set_cpu_powersave`, by the key `cores`."""

DROPPED = {"storage=image": "use_image_storage", "pack=8": "use_shader_pack8"}
"""The settings that ncnn has dropped from Vulkan, with their fields of `ncnn::Option`."""

_WINOGRADS = ("winograd23", "winograd43", "winograd63")


def ncnn_options(config: Config) -> dict[str, bool | int]:
    """Fields of `ncnn::Option`. Those that are left out keep ncnn's defaults."""
    precision = config.precision
    options: dict[str, bool | int] = {
        "use_vulkan_compute": config.on_gpu,
        "use_fp16_packed": precision.startswith("fp16"),
        "use_fp16_storage": precision in ("fp16s", "fp16a"),
        "use_fp16_arithmetic": precision == "fp16a",
        "use_bf16_storage": precision == "bf16",
    }
    if precision == "bf16" and config.on_gpu:
        options["use_bf16_packed"] = True
    if config.pack == "1" and not config.on_gpu:  # ncnn's Vulkan layers ignore it
        options["use_packing_layout"] = False
    if config.on_gpu and config.traits.is_ncnn:  # our engine's are not carried over, since today's ncnn lacks them
        if config.storage == "image":
            options["use_image_storage"] = True
        if config.pack == "8":
            options["use_shader_pack8"] = True
    if config.conv in _WINOGRADS:
        options |= {f"use_{name}_convolution": name == config.conv for name in _WINOGRADS}
    elif config.conv != "auto":
        options |= {"use_winograd_convolution": False, "use_sgemm_convolution": config.conv == "gemm"}
    if config.reuse == "off":
        options["lightmode"] = False
    if config.threads:
        options["num_threads"] = config.threads
    return options


def counterpart(config: Config) -> Config:
    """The nearest configuration of real ncnn."""
    pack = "1" if config.pack == "1" and not config.on_gpu else "auto"
    engine = (NCNN_VULKAN if config.on_gpu else NCNN).name
    kept = {key: getattr(config, key) for key in ("precision", "conv", "threads", "on", "cores", "version")}
    if config.on_gpu and config.engine == engine:  # our engine numbers devices otherwise, and has more layouts
        return Config(engine, pack=config.pack, storage=config.storage, device=config.device, **kept)
    return Config(engine, pack=pack, **kept)


def whom(config: Config, version: str = "") -> str:
    """Returns the opening of a sentence that says which engine a figure is true of, such as "In real ncnn"."""
    if config.traits.is_ncnn:
        return f"In ncnn {version} ({config})" if version else "In real ncnn"
    if config.mimics:
        return "Mimicking ncnn on Vulkan with an Arm host" if config.on_gpu else "Mimicking ncnn on an Arm CPU"
    return f"On Layerscope's own {config.engine} engine"


def target(config: Config) -> str:
    return "ncnn's Vulkan engine" if config.on_gpu else "ncnn's CPU engine"
