import os
import random
import re
import signal
import struct
import subprocess
import sys
from contextlib import suppress

import asking
import numpy as np
import psutil
import pytest
from graphs import conv, layer_rows, noise
from phones import ARM64, ARMV7, PIXEL, X86_64, archive, elf
from troubled import need, saved_model

from layerscope import Error, load, prepare
from layerscope.app.cli.main import main
from layerscope.engine.config import Config
from layerscope.engine.runners.ncnn import link, places
from layerscope.engine.runners.ncnn.android import adb, build, library

ON_PHONE = "ncnn,threads=1,on=adb"
APP = {"lib/arm64-v8a/libncnn.so": elf(ARM64), "lib/armeabi-v7a/libncnn.so": elf(ARMV7)}
APP |= {"lib/x86_64/libncnn.so": elf(X86_64), "classes.dex": b"dex"}
OTHER = "R58M12ABCDE            device usb:1-5 product:a50 model:SM_A505F device:a50 transport_id:4"


@pytest.fixture
def app(listed_phone, tmp_path):
    path = archive(tmp_path / "my app.apk", APP)
    library.remember(path)
    return path


@pytest.fixture
def model(tmp_path):
    need("ncnn")
    return saved_model(tmp_path, noise((8, 6, 6)), conv("a", "x", 8, 8), "ReLU b a>b")


def static_app(*texts, **version):
    """An APK's libraries, one of which has ncnn linked into it. Another has a version that looks like ncnn's."""
    own = elf(ARM64, "param is too old, please regenerate", *texts, **version)
    return {"lib/arm64-v8a/libads.so": elf(ARM64, version="1.0.20230101"), "lib/arm64-v8a/libyolo.so": own}


def connect(on="adb"):
    return link.connect(Config("ncnn", on=on))


def processes_of(phone):
    return [x for x in psutil.process_iter(["cwd"]) if x.info["cwd"] == str(phone.storage)]


def pushes(phone):
    return sum("push" in words for words in phone.calls())


@pytest.mark.parametrize("host", ["Windows", "Linux"])
def test_a_phone_profiles_and_is_sent_nothing_twice(phone, app, model, host):
    if host == "Linux":
        (phone.folder / "text-mode").unlink()
    run = asking.profile(model, ON_PHONE, runs=1)
    assert "Pixel 7" in run.device
    assert run.output_error < 1e-4
    assert layer_rows(run)["a"].time_ms >= 0
    assert run.total_ms > 0
    assert asking.infer(model, ON_PHONE)["b"].tobytes() == asking.infer(model, "ncnn,threads=1")["b"].tobytes()
    sent = pushes(phone)
    link.disconnect()
    assert psutil.wait_procs(processes_of(phone), 10)[1] == []
    asking.infer(model, ON_PHONE)
    assert pushes(phone) == sent == 3  # the agent, the library and the weights


def test_the_stand_in_mangles_a_shells_bytes_as_adb_does_on_windows(phone):
    command = [phone.adb, "-s", PIXEL.split()[0], "shell", "-T", f"tee {phone.folder}/arrived"]
    assert subprocess.run(command, input=b"a\r\nb\x1ac", capture_output=True, check=True).stdout == b"a\r\nb"
    assert (phone.folder / "arrived").read_bytes() == b"a\nb"


@pytest.mark.parametrize("agent", ["Python agent", pytest.param("C agent", marks=pytest.mark.exhaustive)])
def test_any_bytes_reach_a_phone_and_come_back(phone, app, tmp_path, request, agent):
    need("ncnn")
    if agent == "C agent":
        request.getfixturevalue("phone_with_ncnn")
    values = np.frombuffer(bytes(random.Random(0).choices(b"\r\n\x1a\x1b[MZ", k=1 << 19)), np.float32)
    (path := tmp_path / "net.param").write_text("7767517\n2 2\nInput x 0 1 x\nAbsVal y 1 1 x y\n")
    with prepare(load(path), ON_PHONE, {"x": values.shape}) as runner:
        assert runner.run({"x": values})["y"].tobytes() == values.tobytes()
    (file := tmp_path / "权重 1.bin").write_bytes(values.tobytes())
    assert (phone.storage / connect().transport.store(file)).read_bytes() == values.tobytes()


@pytest.mark.parametrize("agent", ["Python agent", pytest.param("C agent", marks=pytest.mark.exhaustive)])
def test_nothing_of_ours_listens_on_the_phone(phone, app, model, request, agent):
    if agent == "C agent":
        request.getfixturevalue("phone_with_ncnn")
    asking.profile(model, ON_PHONE, runs=1)
    assert {words[2] for words in phone.calls()} == {"shell", "push"}  # and no forward, reverse or tcpip
    assert len(running := processes_of(phone)) >= 2  # the shell and the agent
    assert [x for process in running for x in process.net_connections("all")] == []


def test_phones_are_listed_with_what_keeps_them_from_use(listed_phone):
    listed_phone.attach(
        PIXEL,
        PIXEL.replace("28251FDH2000XY", "adb-2825-vWgJpq (2)._adb-tls-connect._tcp"),
        OTHER.replace("SM_A505F", "Red\x1b[31m"),
        "0123456789ABCDEF       unauthorized usb:1-1 transport_id:5",
        "192.168.1.20:5555      offline product:x model:Tab_S8 device:y transport_id:6",
        "ZY22  no permissions (missing udev rules? user is in the plugdev group); see [URL] usb:1-2 transport_id:7",
        "ZY23                   recovery usb:1-3 transport_id:8",
    )
    found = places.places()
    assert [place.label for place in found] == [
        "Pixel 7 28251FDH2000XY",
        "Pixel 7 adb-2825-vWgJpq (2)._adb-tls-connect._tcp",
        "Red [31m",
        "0123456789ABCDEF",
        "Tab S8",
        "ZY22",
        "ZY23",
    ]
    assert all(Config.parse(f"ncnn,on={place.on}").on == place.on for place in found)
    for place, words in zip(found, ["^$"] * 3 + ["Allow USB", "offline", "udev", "Restart"], strict=True):
        assert re.search(words, place.problem)
    assert listed_phone.calls() == []


def test_an_adb_that_is_absent_or_stuck_does_not_hold_up_the_list(listed_phone, monkeypatch):
    monkeypatch.setattr(adb, "LIST_SECONDS", 0.2)
    (listed_phone.folder / "stuck").touch()
    assert "adb kill-server" in adb.phones()[0].problem
    monkeypatch.setenv("ADB", "absent")
    assert adb.phones() == []
    with pytest.raises(Error, match="platform tools"):
        connect()


def test_a_server_that_has_just_started_is_given_time_to_greet_the_phones(listed_phone):
    (listed_phone.folder / "starting").touch()
    assert [(place.label, place.problem) for place in adb.phones()] == [("Pixel 7", "")]


@pytest.mark.parametrize(
    ("attached", "on", "words"),
    [
        ([], "adb", "No phone is attached.*USB debugging"),
        ([PIXEL, OTHER], "adb", r"Several.*on=adb:28251FDH2000XY \(Pixel 7\), on=adb:R58M12ABCDE"),
        ([PIXEL], "adb:R58M12ABCDE", 'No phone "R58M12ABCDE".*on=adb:28251FDH2000XY'),
        (["ABC unauthorized usb:1-1"], "adb", "ABC cannot be used.*Allow USB debugging"),
        (["ABC offline"], "adb:ABC", "adb reconnect"),
    ],
)
def test_a_phone_that_cannot_be_used_says_what_to_do(listed_phone, app, attached, on, words):
    listed_phone.attach(*attached)
    with pytest.raises(Error, match=words):
        connect(on)


def test_one_of_several_phones_is_chosen_by_its_serial(phone, app, monkeypatch):
    odd = "adb-2825 (2)._adb-tls-connect._tcp"
    phone.attach(PIXEL, OTHER, f"{odd} device model:Far")
    assert adb.Adb(f"adb:{odd}").launch()
    assert {tuple(words[:2]) for words in phone.calls()} == {("-s", odd)}
    monkeypatch.setenv("ANDROID_SERIAL", "R58M12ABCDE")
    (transport := adb.Adb("adb")).launch()
    assert transport.label == "SM A505F"


@pytest.mark.parametrize(
    ("abis", "machine", "target"),
    [
        ("arm64-v8a,armeabi-v7a,armeabi", ARM64, "aarch64-linux-android24"),
        ("armeabi-v7a,armeabi", ARMV7, "armv7a-linux-androideabi24"),
        ("x86_64,arm64-v8a", X86_64, "x86_64-linux-android24"),
    ],
)
def test_the_library_for_the_phones_best_abi_is_sent(phone, app, monkeypatch, abis, machine, target):
    phone.has_abis(abis)
    (transport := adb.Adb("adb")).launch()
    assert phone.files() & set(APP.values()) == {elf(machine)}
    monkeypatch.setattr(adb, "tracer_for", lambda target: target)
    assert transport.tracer("") == target


@pytest.mark.parametrize(
    ("abis", "words"),
    [
        ("arm64-v8a", "runs arm64-v8a, but .* is for armeabi-v7a"),
        ("x86_64,armeabi-v7a", "runs x86_64, but .* Name a library for x86_64"),  # it would only translate Arm's
        ("x86,armeabi-v7a", "an x86 processor"),
    ],
)
def test_the_wrong_processor_is_named(phone, tmp_path, abis, words):
    (tmp_path / "libncnn.so").write_bytes(elf(ARMV7))
    library.remember(tmp_path / "libncnn.so")
    phone.has_abis(abis)
    with pytest.raises(Error, match=words):
        connect()


def test_a_library_that_is_unnamed_rebuilt_or_gone(listed_phone, tmp_path):
    with pytest.raises(Error, match="devices --library FILE"):
        connect()
    library.remember(path := archive(tmp_path / "app.apk", APP))
    before = adb.Adb("adb").identity
    archive(path, {"lib/arm64-v8a/libncnn.so": elf(ARM64, version="1.0.20260113")})
    assert adb.Adb("adb").identity != before
    path.unlink()
    with pytest.raises(Error, match=r"app\.apk: cannot be read.*--library"):
        connect()


def test_the_runtimes_that_a_library_needs_are_opened_before_it(phone, tmp_path):
    code = elf(ARM64, "libc++_shared.so")
    members = {"arm64-v8a/libncnn.so": code, "arm64-v8a/libc++_shared.so": b"c++", "arm64-v8a/libomp.so": b"omp"}
    library.remember(archive(tmp_path / "app.apk", {"x86/libc++_shared.so": b"other"} | members))
    opened = adb.Adb("adb").launch().line.split()[1:]
    assert [(phone.storage / os.path.basename(path)).read_bytes() for path in opened] == [b"c++", code]


def test_a_full_phone_keeps_no_part_of_a_file(phone, app):
    (phone.folder / "full").touch()
    with pytest.raises(
        Error,
        match=r"\(remote write failed: No space left on device\). Its storage is full.*/data/local/tmp/layerscope",
    ):
        connect()
    assert phone.files() == set()


def test_an_unplugged_phone_is_reported_and_serves_again_once_it_is_back(phone, app, model):
    workload = asking.opened(model)
    with workload.under(Config.parse(ON_PHONE)).prepare(workload.dataset.first.arrays, timed=True) as runner:
        inputs = {"x": noise((8, 6, 6))}
        expected = runner.run(inputs)["b"]
        phone.attach()
        for process in processes_of(phone):
            with suppress(psutil.NoSuchProcess):
                process.terminate()
        with pytest.raises(Error, match=r"Check its cable|Plug it in"):
            runner.run(inputs)
        phone.attach(PIXEL)
        assert (runner.run(inputs)["b"] == expected).all()


def test_an_agent_that_the_phone_kills_lacked_memory_on_any_host(phone, app, monkeypatch):
    need("ncnn")
    agent = connect()
    pythons = [x for x in processes_of(phone) if x.cmdline()[-1].endswith("agent.py") and "-S" not in x.cmdline()]
    process, write = min(pythons, key=lambda x: len(x.parents())), agent._channel.write
    with monkeypatch.context() as patch:
        patch.setattr(agent._channel, "write", lambda *parts: os.kill(process.pid, 9) or write(*parts))
        patch.delattr(signal, "SIGKILL")  # as on Windows
        with pytest.raises(Error, match="on Pixel 7 was killed, most likely for lack of memory"):
            agent.read(["/proc/meminfo"])


def test_the_command_remembers_a_release_zip(listed_phone, tmp_path, monkeypatch, capsys):
    abis = {"arm64-v8a": ARM64, "armeabi-v7a": ARMV7, "x86_64": X86_64}
    members = {f"ncnn-android-shared/{abi}/lib/libncnn.so": elf(machine) for abi, machine in abis.items()}
    path = archive(tmp_path / "größe.zip", members)
    monkeypatch.chdir(tmp_path)
    assert main(["devices", "--library", path.name]) == 0
    assert re.findall(r"ncnn 1\.0\.20240820 for ([\w-]+)", capsys.readouterr().out) == list(abis)
    assert library.remembered() == path


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "neither"),
        (b"!<arch>\n", "neither"),
        (b"PK\x03\x04 cut short", "cannot be read"),
        ({"lib/arm64-v8a/libother.so": elf(ARM64)}, "holds no libncnn.so. Nor is ncnn found.*android-vulkan-shared"),
        (static_app(), "into libyolo.so. Its version is 20240820. Get ncnn-20240820-android-shared.zip"),
        (static_app("vkCreateInstance failed %d"), "Get ncnn-20240820-android-vulkan-shared.zip"),
        (static_app(version="1.0.20210525"), "20210525, is too old. Get ncnn-20221128-android-shared.zip"),
        (static_app(version=""), "libyolo.so. It does not tell its version. Get ncnn-VERSION-android-shared.zip"),
        (elf(3), "not built for Android on one of arm64-v8a, armeabi-v7a, x86_64"),
        (elf(ARM64).replace(b"libc.so", b"libc.so.6"), "not built for Android"),
        (
            elf(ARM64).replace(b"ncnn_net", b"other"),
            "not export the C API of ncnn 20221128.*ncnn-20240820-android-shared",
        ),
        (elf(ARM64, "libomp.so"), "needs libomp.so beside it"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_will_not_serve_is_refused_and_the_last_one_stays(app, tmp_path, content, words):
    path = tmp_path / "given"
    archive(path, content) if isinstance(content, dict) else path.write_bytes(content)
    with pytest.raises(Error, match=f"given: .*{words}"):
        library.remember(path)
    assert library.remembered() == app


def test_a_damaged_archive_is_only_ever_refused(app):
    whole = app.read_bytes()
    refused = 0
    for at in range(len(whole)):
        app.write_bytes(whole[:at] + bytes([whole[at] ^ 0x5D]) + whole[at + 1 :])
        try:
            library.read_libraries(app)
        except Error:
            refused += 1
    assert refused > len(whole) / 4


def test_the_c_agent_says_why_it_cannot_open_a_library(phone, app, c_agent, monkeypatch):
    monkeypatch.setattr(adb, "agent_for", lambda abi: c_agent)
    with pytest.raises(Error, match=r"Pixel 7 cannot load ncnn \(.*(too short|ELF)"):
        connect()


@pytest.mark.parametrize("abi", build.ABIS, ids=lambda abi: abi.name)
def test_the_agent_is_built_once_and_asks_android_only_for_what_it_declares(abi, monkeypatch):
    pytest.importorskip("ziglang")
    program = build.agent_for(abi).read_bytes()
    assert struct.unpack_from("<HH", program, 16) == (3, abi.machine)  # Android runs only position-independent code
    assert f"{abi.linker}\0".encode() in program
    # The link lets any symbol stay undefined, so a helper that the compiler calls would fail only on a phone.
    names = re.search(rb"\0((?:[\w.]{3,}\0)*libc\.so\0libdl\.so\0(?:\w{3,}\0)*)", program)[1].decode().split("\0")
    declared = set(re.findall(r"(\w+)\(", build.SOURCE.with_name("system.h").read_text()))
    assert {"dlopen", "__libc_init"} <= set(names) <= declared | {"libc.so", "libdl.so", ""}
    assert not {"socket", "bind", "listen", "syscall", "system", "execve"} & set(names)
    monkeypatch.setitem(sys.modules, "ziglang", None)
    assert build.agent_for(abi).read_bytes() == program
    build.agent_for(abi).unlink()
    with pytest.raises(Error, match="pip install ziglang"):
        build.agent_for(abi)
