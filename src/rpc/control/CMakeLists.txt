target_sources(rollcall_cold PRIVATE blocking_effects.cpp control.cpp membership_driver.cpp ping_wire.cpp pinger.cpp
               server.cpp stats_wire.cpp store_runner.cpp stored_job.cpp this_process.cpp worker_service.cpp)
