cmake_minimum_required(VERSION 3.20)
project(layerscope LANGUAGES CXX)

# Libraries and SPIR-V are installed here; `engine/support/native.py` finds them.
set(NATIVE_DIR layerscope/_native)

add_subdirectory(engine/simd)
add_subdirectory(engine/shaders)
add_subdirectory(engine/runners/ncnn/tracer)
