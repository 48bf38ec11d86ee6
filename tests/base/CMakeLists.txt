rollcall_add_test(base_test SOURCES settings_test.cpp net_test.cpp tls_test.cpp LIBRARIES CapnProto::capnp CapnProto::kj-async)
