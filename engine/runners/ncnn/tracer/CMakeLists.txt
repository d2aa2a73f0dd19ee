enable_language(C)

add_library(tracer SHARED tracer.c)
set_target_properties(tracer PROPERTIES PREFIX "" OUTPUT_NAME ncnn-tracer C_STANDARD 11 C_VISIBILITY_PRESET hidden)
target_compile_options(tracer PRIVATE -Wall -Wextra)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # It takes the C library of whichever process loads it, so that it also serves a board with an older one.
  target_compile_options(tracer PRIVATE -ffreestanding -fno-stack-protector)
  target_link_options(tracer PRIVATE -nostdlib)
endif()
install(TARGETS tracer LIBRARY DESTINATION ${NATIVE_DIR} RUNTIME DESTINATION ${NATIVE_DIR})
