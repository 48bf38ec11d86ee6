"""Stand-ins for other libraries' interfaces: `from rollcall.compat import rpc`."""
