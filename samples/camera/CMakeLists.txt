# FIRMWARE is the folder that tosa-compile wrote.
cmake_minimum_required(VERSION 3.13)
project(camera C)

add_subdirectory("${FIRMWARE}" firmware)
add_executable(camera main.c)
target_link_libraries(camera PRIVATE spots)
