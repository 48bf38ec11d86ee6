target_sources(rollcall PRIVATE coroutine.cpp exit_freeze.cpp future_state.cpp open_streams.cpp poller.cpp pool.cpp
               pool_limits.cpp spin.cpp suspended_coroutines.cpp task_context.cpp timers.cpp unobserved_failures.cpp)
target_sources(rollcall_cold PRIVATE trace.cpp)
