target_sources(rollcall PRIVATE agent.cpp agent_core.cpp config.cpp loss_callbacks.cpp reporter.cpp runtime.cpp)
