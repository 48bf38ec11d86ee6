target_sources(rollcall_cold PRIVATE admission.cpp admission_follower.cpp admission_latecomer.cpp admission_leader.cpp
               applications.cpp departure.cpp election.cpp failure_detector.cpp failure_detector_pings.cpp heartbeats.cpp
               job_log.cpp job_state.cpp leadership.cpp machine.cpp monitor.cpp records.cpp roster.cpp rounds.cpp
               scheduler.cpp store_client.cpp stored_log.cpp view.cpp watch_tree.cpp wire.cpp)
