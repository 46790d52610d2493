cmake_minimum_required(VERSION 3.20)
project(run_model LANGUAGES CXX)

find_package(symfuse 0.1 REQUIRED)
add_executable(run_model run_model.cpp)
target_link_libraries(run_model PRIVATE symfuse::symfuse)
