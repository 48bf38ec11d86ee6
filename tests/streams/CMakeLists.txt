rollcall_add_test(streams_test SOURCES ending_test.cpp local_test.cpp remote_test.cpp
                  LIBRARIES rollcall::rollcall spdlog::spdlog)
