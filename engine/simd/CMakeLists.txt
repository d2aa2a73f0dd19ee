install(FILES CMakeLists.txt DESTINATION ${NATIVE_DIR})
