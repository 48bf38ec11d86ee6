"""PyTorch's side of torch_test.cpp. Usage: torch_peer.py ROLE [PORT]"""

import os
import sys
import threading
from datetime import timedelta

import torch
import torch.distributed as dist


def serve(use_libuv):
    store = dist.TCPStore("127.0.0.1", 0, is_master=True, use_libuv=use_libuv)
    print("listening on port", store.port, flush=True)
    for line in sys.stdin:
        store.set("answer", store.get(line.strip()) + b" and back")


def use_every_call(port):
    store = dist.TCPStore("127.0.0.1", port, world_size=1)
    store.set("from torch", store.get("from rollcall") + b" and back")
    assert store.add("n", 5) == 5
    assert store.compare_set("c", "x", "y") == b"x"
    assert store.compare_set("c", "", "y") == b"y"
    store.append("c", "z")
    store.multi_set(["a", "b"], ["1", ""])
    assert store.multi_get(["a", "b", "c"]) == [b"1", b"", b"yz"]
    assert store.delete_key("a") and not store.check(["a", "b"])
    assert sorted(store.list_keys()) == ["b", "c", "from rollcall", "from torch", "n"]
    assert store.num_keys() == 6  # With the count of workers.
    try:
        store.wait(["never"], timedelta(milliseconds=20))
        raise AssertionError("the wait did not time out")
    except dist.DistStoreError:
        pass

    def meet(client):
        if hasattr(client, "barrier"):  # PyTorch 2.10 has none.
            client.barrier("both", 2)

    def partner():
        clone = store.clone()
        meet(clone)
        clone.queue_push("q", "first")
        clone.queue_push("q", "second")

    thread = threading.Thread(target=partner)
    thread.start()
    mine = dist.TCPStore("127.0.0.1", port)
    meet(mine)
    assert mine.queue_pop("q") == b"first"
    thread.join()
    assert mine.queue_len("q") == 1
    dist.PrefixStore("job", store).set("k", "prefixed")


def reduce(**meeting):
    dist.init_process_group("gloo", **meeting)
    total = torch.tensor([dist.get_rank() + 1])
    dist.all_reduce(total)
    dist.barrier()
    sys.stdout.write(f"the sum is {total.item()}\n")
    dist.destroy_process_group()


if __name__ == "__main__":
    role = sys.argv[1]
    if role in ("libuv", "legacy"):
        serve(role == "libuv")
    elif role == "client":
        use_every_call(int(sys.argv[2]))
    elif role == "gloo":
        meeting_place = dist.TCPStore("127.0.0.1", int(sys.argv[2]))
        reduce(store=meeting_place, rank=int(os.environ["RANK"]), world_size=2)
    else:
        reduce()
