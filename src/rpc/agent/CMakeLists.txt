target_sources(rollcall PRIVATE agent.cpp agent_core.cpp config.cpp reporter.cpp runtime.cpp runtime_leave.cpp
                                runtime_views.cpp worker_callbacks.cpp)
