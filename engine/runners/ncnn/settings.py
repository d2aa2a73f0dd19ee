"""A configuration as ncnn's `net.opt` settings."""

import json
from typing import Literal

from ...config import LOCAL, Config
from ...model.spec import Spec
from ...results.exports.calls import ncnn_source
from ...results.run import Run
from .options import DELETED_BY_TOOLS, POWERSAVE, ncnn_options

_OURS_ONLY = ("weights", "isa")
_LAYOUTS = {"storage": ("use_image_storage",), "pack": ("use_packing_layout", "use_shader_pack8")}
_CPP_ONLY = {"coopmat": "use_cooperative_matrix", "shared": "use_shader_local_memory"}  # the Python package lacks them
_SYNTAX = {"c++": ("//", "ncnn::", ";"), "python": ("#", "ncnn.", "")}  # a comment, ncnn's scope, a statement's end
_GPU_BY_NAME = {
    "c++": "for (int i = 0; i < ncnn::get_gpu_count(); i++)\n"
    "    if (strcmp(ncnn::get_gpu_info(i).device_name(), {}) == 0) net.set_vulkan_device(i);",
    "python": "for i in range(ncnn.get_gpu_count()):\n    if ncnn.get_gpu_info(i).device_name() == {}:\n"
    "        net.set_vulkan_device(i)",
}


def ncnn_program(run: Run, spec: Spec) -> str:
    """Returns a C++ file that does in ncnn what the run did."""
    from ...formats.binary import TYPES  # it brings every layer type along, and the window starts without those

    settings = ncnn_settings(run.config, "c++", run.device, declares=False)
    return ncnn_source(run.info, spec, settings, TYPES.values())


def ncnn_settings(config: str, language: Literal["c++", "python"], device: str = "", declares: bool = True) -> str:
    """Returns source code that sets up an `ncnn::Net` as near to `config` as ncnn allows. `device` is the run's."""
    parsed, python = Config.parse(config), language == "python"
    comment, scope, end = _SYNTAX[language]
    settings = parsed.settings()
    options: dict[str, object] = dict(ncnn_options(parsed))
    if not python:
        options |= {name: settings[key] == "on" for key, name in _CPP_ONLY.items() if key in settings}
    if not (parsed.threads or parsed.on_gpu or parsed.traits.is_ncnn):
        options["num_threads"] = f"{scope}get_physical_cpu_count()"  # ncnn's default is the big cores alone
    if parsed.cores != "auto" and not parsed.threads:
        options["num_threads"] = f"{scope}get_{f'{parsed.cores}_'.removeprefix('all_')}cpu_count()"
    lines = [f"{comment} {parsed}. Set these before load_param."]
    lines += _making(parsed, language, declares)
    lines += [f"net.opt.{name} = {value if python else str(value).lower()}{end}" for name, value in options.items()]
    lacking = [*_OURS_ONLY, *(_CPP_ONLY if python else ())]
    lacking += [key for key, names in _LAYOUTS.items() if not any(name in options for name in names)]
    if parsed.device is not None and parsed.traits.is_ncnn:
        lines.append(f"net.set_vulkan_device({parsed.device}){end}")
    elif parsed.device is not None and device:  # we number GPUs the best first, and ncnn as the driver lists them
        lines.append(_GPU_BY_NAME[language].format(json.dumps(device.removesuffix(", software driver"))))
    else:
        lacking.append("device")
    if parsed.fuse == "on":
        lines.append(f"{comment} fuse=on: merge the model's layers first. {DELETED_BY_TOOLS}")
    if lacking := [f"{key}={settings[key]}" for key in lacking if key in settings]:
        lines.append(f"{comment} Not carried over, since ncnn chooses for itself: {', '.join(lacking)}.")
    return "\n".join(lines) + "\n"


def _making(config: Config, language: str, declares: bool) -> list[str]:
    """Returns the statements that make the net, with the cores bound around that as `Link` binds them."""
    comment, scope, end = _SYNTAX[language]
    python = language == "python"
    made = ["net = ncnn.Net()" if python else "ncnn::Net net;"]
    if config.on == LOCAL and config.cores in ("auto", "all"):
        return made if declares else []
    if not declares:
        made = ["net.opt = ncnn::Option();  // chooses them again, since the net was made earlier"]
    bind = scope + "set_cpu_powersave({})" + end
    first = bind.format(POWERSAVE["little" if config.cores == "little" else "big"])
    widen = bind.format(POWERSAVE["all"])
    lines = [f"{first}  {comment} on the thread that extracts, before a new Net chooses its kernels", *made]
    if config.cores == "all":
        lines.append(widen)
    elif config.cores == "auto" and (config.threads or 0) > 1:
        too_few = f"{scope}get_big_cpu_count() < {config.threads}"
        lines.append(f"if {too_few}: {widen}" if python else f"if ({too_few}) {widen}")
    return lines


def changed_settings(old: Config, new: Config) -> list[str]:
    """Returns the lines of C++ that an app needs for `new`, and did not for `old`."""
    before, after = (ncnn_settings(str(config), "c++").splitlines()[1:] for config in (old, new))
    return [line for line in after if line not in before]
