"""Builds the C agent for a phone's processor."""

from pathlib import Path
from typing import NamedTuple

from ..zig import built

SOURCE = Path(__file__).with_name("agent.c")


class Abi(NamedTuple):
    name: str  # Android's
    machine: int  # in an ELF header
    target: str  # clang's
    linker: str


ABIS = (
    Abi("arm64-v8a", 183, "aarch64-linux-android24", "/system/bin/linker64"),
    Abi("armeabi-v7a", 40, "armv7a-linux-androideabi24", "/system/bin/linker"),
    Abi("x86_64", 62, "x86_64-linux-android24", "/system/bin/linker64"),  # Android Studio's emulator
)


def agent_for(abi: Abi) -> Path:
    return built(SOURCE, abi.target, f"-pie --dynamic-linker {abi.linker}", "the program that runs ncnn on a phone")
