"""Two workers meet, and one calls the other: rollcall run -n 2 -- python hello.py"""

import rollcall


@rollcall.register
def add(a: int, b: int) -> int:
    return a + b


rollcall.init_rpc()
if rollcall.is_master():
    print(rollcall.rpc_sync("worker1", add, args=(2, 3)))
rollcall.shutdown()
