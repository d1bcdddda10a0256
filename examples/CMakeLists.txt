foreach(source digits/digits.c digits/train.c run_model.c generate.c server.c custom_op.c)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_compile_features(${name} PRIVATE c_std_99)
  target_compile_options(${name} PRIVATE -Wall -Wextra -Werror)
  target_link_libraries(${name} PRIVATE odla::rs Threads::Threads m)
endforeach()

# tests/python/test_examples.py goes further, on models that it makes.
set(digits "${CMAKE_CURRENT_SOURCE_DIR}/digits")
add_test(NAME example_digits COMMAND digits "${digits}/digits.bin")
add_test(NAME example_train COMMAND train "${digits}/samples.bin")
add_test(NAME example_server COMMAND server "${digits}/digits.onnx" 8 100)
add_test(NAME example_custom_op COMMAND custom_op)
set_tests_properties(example_custom_op PROPERTIES PASS_REGULAR_EXPRESSION "^6 9 12 15")
add_test(NAME example_run_model COMMAND run_model "${digits}/digits.onnx")
set_tests_properties(example_run_model PROPERTIES
  PASS_REGULAR_EXPRESSION "\"probabilities\" float32\\[1, 10\\].*median")
