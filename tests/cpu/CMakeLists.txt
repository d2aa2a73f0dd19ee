# The kernels of one instruction set, and the program that replays plans on them. test_replay.py builds this.
cmake_minimum_required(VERSION 3.20)
project(replay LANGUAGES CXX)

set(NATIVE_DIR unused)
add_subdirectory(../../engine/simd simd)
add_executable(replay replay.cpp)
target_compile_features(replay PRIVATE cxx_std_17)
target_include_directories(replay PRIVATE ../../engine/simd)
target_link_libraries(replay PRIVATE ${LAYERSCOPE_ISAS})
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  target_compile_options(${LAYERSCOPE_ISAS} PRIVATE -O1) # instrumented tiles take minutes at -O3
endif()
