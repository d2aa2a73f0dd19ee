cmake_minimum_required(VERSION 3.21)

# Linux builds for itself with its own compiler, which starts much faster. Every other build uses Zig's clang.
if(ZIG_TARGET OR CMAKE_HOST_WIN32 OR CMAKE_HOST_APPLE)
  include(cmake/zig.cmake)
endif()
project(layerscope LANGUAGES CXX)

# Libraries and SPIR-V are installed here; `engine/support/native.py` finds them.
set(NATIVE_DIR layerscope/_native)

add_subdirectory(engine/simd)
add_subdirectory(engine/shaders)
add_subdirectory(engine/runners/ncnn/tracer)
