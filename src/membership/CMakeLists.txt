target_sources(rollcall PRIVATE admission.cpp admission_follower.cpp admission_leader.cpp failure_detector.cpp
               heartbeats.cpp job_state.cpp leadership.cpp machine.cpp monitor.cpp records.cpp roster.cpp rounds.cpp
               scheduler.cpp store_client.cpp view.cpp)
