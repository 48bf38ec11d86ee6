"""A program for torch.distributed.rpc, with the patterns of its tutorials. The argument names the module."""

import importlib
import os
import sys
import threading

import torch

rpc = importlib.import_module(sys.argv[1])
RANK = int(os.environ["RANK"])
never = threading.Event()


class Trouble(Exception):
    pass


def fail(kind):
    raise kind("bad")


def name_here():
    return rpc.get_worker_info().name


def block():
    never.wait()


def unblock():
    never.set()


def call_method(method, rref, *args):
    return method(rref.local_value(), *args)


class Server:
    """Averages gradients in batches, and answers each trainer when the batch is full."""

    def __init__(self, trainers):
        self.model = torch.nn.Linear(2, 1, bias=False)
        torch.nn.init.ones_(self.model.weight)
        self.trainers, self.gradients, self.lock = trainers, [], threading.Lock()
        self.updated = torch.futures.Future()

    def get_model(self):
        return self.model

    @staticmethod
    @rpc.functions.async_execution
    def update(server_rref, gradient):
        self = server_rref.local_value()
        with self.lock:
            self.gradients.append(gradient)
            future = self.updated
            if len(self.gradients) == self.trainers:
                self.model.weight.data -= 0.125 * sum(self.gradients)
                self.gradients, self.updated = [], torch.futures.Future()
                future.set_result(self.model)
        return future


class Trainer:
    def __init__(self, server_rref):
        self.server = server_rref

    def train(self, steps):
        model = self.server.rpc_sync().get_model()
        for _ in range(steps):
            model.zero_grad()
            model(torch.tensor([1.0, RANK])).square().sum().backward()
            model = rpc.rpc_sync(self.server.owner(), Server.update, args=(self.server, model.weight.grad))
        return model.weight.tolist()


class Holder:
    def __init__(self, rref):
        self.rref = rref

    def total(self):
        return self.rref.to_here().sum().item()


@rpc.functions.async_execution
def add_elsewhere(to, x, y, z):
    return rpc.rpc_async(to, torch.add, args=(x, y)).then(lambda future: future.wait() + z)


def outcome(action):
    try:
        return action()
    except (ValueError, Trouble, RuntimeError) as error:
        # PyTorch raises a program's own class from to_here(), but RuntimeError from a future.
        return "ValueError" if isinstance(error, ValueError) else "Trouble or RuntimeError"


def lead():
    ones = torch.ones(2)
    yield rpc.rpc_sync("worker1", torch.add, args=(ones, 3), kwargs={"alpha": 2})
    yield rpc.rpc_sync(2, min, args=(4, 2)), rpc.rpc_sync(rpc.get_worker_info("worker1"), name_here)
    yield rpc.get_worker_info("worker2").id, rpc.get_worker_info().name
    futures = [rpc.rpc_async(f"worker{n}", torch.mul, args=(ones, n)) for n in (1, 2)]
    yield torch.futures.wait_all(futures), futures[0].done(), futures[0].value()
    yield [future.wait() for future in torch.futures.collect_all(futures).wait()]
    yield rpc.rpc_async("worker1", abs, args=(-1,)).then(lambda future: future.wait() + 1).wait()
    yield rpc.rpc_sync("worker1", add_elsewhere, args=("worker2", ones, 1, 1))
    yield rpc.remote("worker1", add_elsewhere, args=("worker2", ones, 1, 2)).to_here()

    rref = rpc.remote("worker1", torch.add, args=(ones, 1))
    yield rref.to_here(), rref.owner().name, rref.owner_name(), rref.is_owner()
    yield rref.rpc_sync().size(), rref.rpc_async().sum().wait(), rref.remote().view(1, 2).to_here()
    yield rpc.rpc_sync("worker1", call_method, args=(torch.Tensor.tolist, rref))
    yield rpc.remote("worker2", Holder, args=(rref,)).rpc_sync().total()
    own = rpc.RRef(ones)
    yield (
        own.is_owner(),
        own.local_value() is ones,
        rpc.remote("worker2", Holder, args=(own,)).rpc_sync().total(),
    )

    server = rpc.RRef(Server(2))
    trainers = [rpc.remote(f"worker{n}", Trainer, args=(server,)) for n in (1, 2)]
    yield torch.futures.wait_all([trainer.rpc_async().train(3) for trainer in trainers])

    for kind in (ValueError, Trouble):
        yield outcome(lambda kind=kind: rpc.rpc_sync("worker1", fail, args=(kind,)))
        yield outcome(rpc.rpc_async("worker1", fail, args=(kind,)).wait)
        yield outcome(rpc.remote("worker1", fail, args=(kind,)).to_here)
    yield outcome(rref.local_value)
    yield outcome(lambda: rpc.rpc_sync("worker1", block, timeout=0.1))
    rpc.rpc_sync("worker1", unblock)


options = rpc.TensorPipeRpcBackendOptions(
    num_worker_threads=8, rpc_timeout=100, _transports=["uv"], _channels=["basic"]
)
rpc.init_rpc(f"worker{RANK}", rank=RANK, world_size=3, rpc_backend_options=options)
if RANK == 0:
    for line in lead():
        print("result:", line, flush=True)
rpc.shutdown()
