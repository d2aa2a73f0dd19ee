"""Runs the C agent on the ncnn of the Python wheel, since no libncnn.so with Vulkan can be installed as a package.

The wheel exports no C symbols. So this builds a library whose functions call back into Python, and then calls the
agent's `main` in this process. The agent, the tracer, ncnn and the driver are all real.

usage: wheel_as_library.py FOLDER      (after `build` has filled it)
"""

import ctypes
import subprocess
import sys
import tempfile
from pathlib import Path

import ncnn
import numpy as np

_TYPES = {"p": ctypes.c_size_t, "i": ctypes.c_int, "b": ctypes.c_bool, "s": ctypes.c_char_p}
_OPTION_BYTES, _SOME_FLAG = 512, 64

objects, memory = {}, {}


def keep(cell):
    """Returns the address of a ctypes value, which lives until it is dropped."""
    memory[ctypes.addressof(cell)] = cell
    return ctypes.addressof(cell)


def handle(value):
    """Returns an address for an object. It points to itself, and so also serves as the C API's wrapper."""
    cell = (ctypes.c_size_t * (_OPTION_BYTES // 8))()
    cell[0] = address = keep(cell)
    objects[address] = value
    return address


def drop(address):
    del objects[address], memory[address]


def clear_and_drop(address):
    objects[address].clear()
    drop(address)


def text(value):
    return keep(ctypes.create_string_buffer(value.encode()))


def new_mat(*numbers):
    *shape, size, _, _ = numbers
    return handle(ncnn.Mat(tuple(shape), elemsize=size))


def data_of(mat):
    """The wheel shows no packed values. The agent only asks whether those exist."""
    if objects[mat].empty():
        return 0
    return np.asarray(objects[mat]).ctypes.data if objects[mat].elempack == 1 else mat


def layers_of(net):
    layers = (ctypes.c_size_t * len(objects[net].layers()))(*map(handle, objects[net].layers()))
    return keep((ctypes.c_size_t * 2)(keep(layers), ctypes.addressof(layers) + ctypes.sizeof(layers)))


def load_graph(net, stream):
    content = ctypes.create_string_buffer(1 << 20)
    size = ctypes.CDLL(None).fread(content, 1, len(content), ctypes.c_void_p(stream))
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(content.raw[:size])
        return objects[net].load_param(file.name)


def option_functions(name):
    def set_value(option, value):
        options = objects[option]
        setattr(options, name, type(getattr(options, name))(value))

    yield f"ncnn_option_set_{name}", ("pi", set_value)
    yield f"ncnn_option_get_{name}", ("p", lambda option: int(getattr(objects[option], name)))


def field(name):
    return "p", lambda mat: getattr(objects[mat], name)


def method(name, arguments=""):
    return "p" + arguments, lambda this, *values: getattr(objects[this], name)(*values)


OPTIONS = [name for name in dir(ncnn.Option) if name.startswith("use_") or name in ("lightmode", "num_threads")]
C_API = {
    "version": ("", lambda: text(ncnn.__version__)),
    "allocator_create_pool_allocator": ("", lambda: handle(ncnn.PoolAllocator())),
    "allocator_destroy": ("p", clear_and_drop),
    "option_set_blob_allocator": ("pp", lambda x, pool: setattr(objects[x], "blob_allocator", objects[pool])),
    "option_set_workspace_allocator": ("pp", lambda x, pool: setattr(objects[x], "workspace_allocator", objects[pool])),
    # The agent calls this only on a blank, to learn the struct's layout. Finding none, it makes do with the setters.
    "option_set_use_local_pool_allocator": ("pi", lambda blank, value: ctypes.memset(blank + _SOME_FLAG, value, 1)),
    "mat_create": ("", lambda: handle(ncnn.Mat())),
    **{f"mat_create_{rank}d_elem": ("i" * rank + "pip", new_mat) for rank in (1, 2, 3, 4)},
    "mat_clone": ("pp", lambda mat, _: handle(objects[mat].clone())),
    "mat_destroy": ("p", drop),
    **{f"mat_get_{name}": field(name) for name in ("dims", "w", "h", "d", "c", "elempack", "elemsize", "cstep")},
    "mat_get_data": ("p", data_of),
    "datareader_create_from_stdio": ("p", lambda stream: stream),
    "datareader_destroy": ("p", lambda _: None),
    "layer_create_by_type": ("s", lambda type: (layer := ncnn.create_layer(type)) and handle(layer)),
    "layer_get_support_vulkan": (
        "p",
        lambda wrapper: objects[ctypes.c_size_t.from_address(wrapper).value].support_vulkan,
    ),
    "layer_destroy": ("p", drop),
    "net_create": ("", lambda: handle(ncnn.Net())),
    "net_get_option": ("p", lambda net: handle(objects[net].opt)),
    "net_load_param_datareader": ("pp", load_graph),
    "net_load_param_bin_datareader": ("pp", lambda *_: -1),
    "net_load_model": method("load_model", "s"),
    "net_destroy": ("p", clear_and_drop),
    "extractor_create": ("p", lambda net: handle(objects[net].create_extractor())),
    "extractor_input_index": ("pip", lambda this, blob, mat: objects[this].input(blob, objects[mat])),
    "extractor_destroy": ("p", clear_and_drop),
}
FUNCTIONS = {
    **dict(pair for name in OPTIONS for pair in option_functions(name)),
    **{f"ncnn_{name}": function for name, function in C_API.items()},
    "_ZN4ncnn9Extractor7extractEiRNS_3MatEi": (
        "pipi",
        lambda x, at, mat, kind: objects[x].extract(at, objects[mat], kind),
    ),
    "_ZN4ncnn9Extractor14set_light_modeEb": method("set_light_mode", "b"),
    "_ZNK4ncnn3Net6layersEv": ("p", layers_of),
    "_ZN4ncnn17set_cpu_powersaveEi": ("i", ncnn.set_cpu_powersave),
    "_ZN4ncnn13get_cpu_countEv": ("", ncnn.get_cpu_count),
    "_ZN4ncnn20get_little_cpu_countEv": ("", ncnn.get_little_cpu_count),
    "_ZN4ncnn17get_big_cpu_countEv": ("", ncnn.get_big_cpu_count),
    "_ZN4ncnn19create_gpu_instanceEPKc": ("s", ncnn.create_gpu_instance),
    "_ZN4ncnn13get_gpu_countEv": ("", ncnn.get_gpu_count),
    "_ZN4ncnn21get_default_gpu_indexEv": ("", ncnn.get_default_gpu_index),
    "_ZN4ncnn12get_gpu_infoEi": ("i", lambda index: handle(ncnn.get_gpu_info(index))),
    "_ZNK4ncnn7GpuInfo11device_nameEv": ("p", lambda info: text(objects[info].device_name())),
    "_ZNK4ncnn7GpuInfo4typeEv": method("type"),
    "_ZN4ncnn3Net17set_vulkan_deviceEi": method("set_vulkan_device", "i"),
}
"""By symbol: the types of its arguments, and what it does."""


def build(folder, agent_source):
    """Builds the agent and the library. No function takes a float or over seven arguments, so one form suits all."""
    parameters, arguments = (", ".join(f"{type}a{number}" for number in range(7)) for type in ("long ", ""))
    lines = [f"long (*table[{len(FUNCTIONS)}])({parameters});"]
    lines += [f"long {name}({parameters}) {{ return table[{at}]({arguments}); }}" for at, name in enumerate(FUNCTIONS)]
    (folder / "library.c").write_text("\n".join(lines))
    for source, library in ((folder / "library.c", "libncnn.so"), (agent_source, "agent.so")):
        flags = "-shared -fPIC -ffreestanding -fsanitize=undefined -fno-sanitize-recover -ldl -pthread"
        subprocess.run(["cc", source, "-o", folder / library, *flags.split()], check=True)


def main(folder):
    library = folder / "libncnn.so"
    table = (ctypes.c_void_p * len(FUNCTIONS)).in_dll(ctypes.CDLL(library), "table")
    for at, (types, function) in enumerate(FUNCTIONS.values()):
        prototype = ctypes.CFUNCTYPE(ctypes.c_ssize_t, *map(_TYPES.get, types))
        callback = prototype(lambda *values, function=function: int(function(*values) or 0))
        table[at] = ctypes.cast(memory[keep(callback)], ctypes.c_void_p)
    return ctypes.CDLL(folder / "agent.so").main(2, (ctypes.c_char_p * 3)(b"agent", bytes(library)))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
