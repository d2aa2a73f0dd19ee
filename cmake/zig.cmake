# Makes the clang of the `ziglang` package the compiler. It brings each system's headers and C++ library, so no SDK is
# needed. It builds for ZIG_TARGET, such as aarch64-macos.12.0, or else for this Windows or macOS machine.
# Include this before project().

function(python_prints result program)
  execute_process(COMMAND "${Python_EXECUTABLE}" -X utf8 -c "${program}" OUTPUT_VARIABLE printed ENCODING UTF8
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${result} "${printed}" PARENT_SCOPE)
endfunction()

if(NOT ZIG_TARGET)
  set(CMAKE_CROSSCOMPILING FALSE)
  # The libraries must suit Python, which may be an x86-64 program on an Arm machine.
  if(CMAKE_HOST_WIN32)
    python_prints(machine "import sysconfig; print(sysconfig.get_platform())")
    set(system windows-gnu)
  else()
    python_prints(machine "import platform; print(platform.machine())")
    set(system macos.12.0)
  endif()
  if(machine MATCHES "arm64")
    set(ZIG_TARGET aarch64-${system})
  else()
    set(ZIG_TARGET x86_64-${system})
  endif()
endif()

python_prints(zig_folder "import pathlib, ziglang; print(pathlib.Path(ziglang.__file__).parent.as_posix())")
find_program(zig NAMES zig zig.exe PATHS "${zig_folder}" NO_DEFAULT_PATH NO_CACHE REQUIRED)
set(CMAKE_C_COMPILER "${zig}" cc -target ${ZIG_TARGET})
set(CMAKE_CXX_COMPILER "${zig}" c++ -target ${ZIG_TARGET})

string(REGEX MATCH "^[^-]+" CMAKE_SYSTEM_PROCESSOR "${ZIG_TARGET}")
if(ZIG_TARGET MATCHES "-windows")
  set(CMAKE_SYSTEM_NAME Windows)
elseif(ZIG_TARGET MATCHES "-macos")
  set(CMAKE_SYSTEM_NAME Darwin)
else()
  set(CMAKE_SYSTEM_NAME Linux)
endif()

# Zig compiles its C and C++ libraries anew for each mix of these flags, which takes minutes, so CMake's probes get the
# same ones as our libraries.
set(CMAKE_C_FLAGS_INIT "-O3 -s -fPIC")
set(CMAKE_CXX_FLAGS_INIT "-O3 -s -fPIC")

# Nothing edits a library after the linker, which has stripped it (-s) and, for Apple's Arm processors, signed it.
set(CMAKE_STRIP "" CACHE FILEPATH "")
set(CMAKE_SKIP_RPATH TRUE)
set(CMAKE_BUILD_WITH_INSTALL_NAME_DIR TRUE)
set(CMAKE_INSTALL_NAME_TOOL unused)

# Zig hands -O3 to clang as -O2, and keeps a frame pointer in a register that x86 cannot spare.
add_compile_options("SHELL:-Xclang -O3")
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  add_compile_options(-fomit-frame-pointer)
endif()
