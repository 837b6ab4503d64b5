cmake_minimum_required(VERSION 3.20)
project(pricing C CXX)
set(CMAKE_CXX_STANDARD 17)

find_package(warpmail 0.1 REQUIRED)

add_executable(pricing main.cpp)
target_link_libraries(pricing warpmail::warpmail)
warpmail_add_handlers(pricing handlers.cu)

add_executable(first_call first_call.c)
target_link_libraries(first_call warpmail::static)
