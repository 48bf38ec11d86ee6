target_sources(rollcall PRIVATE exit_freeze.cpp poller.cpp pool.cpp pool_limits.cpp spin.cpp suspended_coroutines.cpp
               timers.cpp unobserved_failures.cpp)
