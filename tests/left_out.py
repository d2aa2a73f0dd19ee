"""The tests that are left out on Windows, and why. Each reason lies in the test's own set-up, not in Layerscope."""

import pytest
from systems import WINDOWS

# By the name of a test, or of a fixture whose tests are all left out.
ON_WINDOWS = {
    "its device is played by a POSIX shell": [
        "agent",
        "named",
        "phone",
        "sshd",
        "test_a_board_that_needs_a_compiler_keeps_its_total",
        "test_a_device_is_chosen_fails_is_tried_again_and_runs",
        "test_a_report_connects_only_once_its_device_is_chosen",
    ],
    "it runs Linux for Arm under qemu": ["arm_python"],
    "it builds for Linux with this machine's compiler": [
        "c_agent",
        "test_a_gpu_without_timestamps_keeps_its_total_and_memory",
        "wheel_as_library",
    ],
    "it makes a symbolic link, which takes a privilege": [
        "test_a_folder_with_two_names_is_read_once",
        "test_a_linked_subfolder_is_read",
        "test_a_loop_or_a_broken_link_adds_nothing",
        "test_an_onnx_baseline_gives_the_size_and_may_link_to_its_weights[symlink_to]",
        "test_links_and_permissions_stay",
    ],
    "it hides the Vulkan driver by a variable that Wine does not read": [
        "test_without_a_driver_it_says_how_to_get_one",
        "test_without_a_vulkan_driver_the_window_runs_on_the_cpu_and_says_why",
    ],
}
_REASONS = {name: f"on Windows: {reason}" for reason, names in ON_WINDOWS.items() for name in names if WINDOWS}


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if reason := _REASONS.get(item.name) or _REASONS.get(item.originalname):
        pytest.skip(reason)


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup(fixturedef):
    """Unlike a mark, this also reaches the fixtures that a test asks for while it runs."""
    if reason := _REASONS.get(fixturedef.argname):
        fixturedef.func = lambda **_: pytest.skip(reason)
