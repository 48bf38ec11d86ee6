"""PyTorch trainers for a small network on Fashion-MNIST, against the C++ servers of tensor_server.cpp:

    rollcall run --elastic --multi-prog -n 2 -- tensor_server : -n 2 -- python train.py

Kill a trainer at any time. The other goes on, and the replacement takes the weights from the servers.

Fashion-MNIST is by Han Xiao, Kashif Rasul and Roland Vollgraf of Zalando Research, under the MIT licence.
"""

import argparse
import gzip
import os
import signal
from pathlib import Path
from typing import Any

import rollcall
import torch

BATCH_SIZE = 128
LEARNING_RATE = 0.002


def load(folder: Path, split: str) -> tuple[torch.Tensor, torch.Tensor]:
    def read(kind: str, header_size: int) -> torch.Tensor:
        data = bytearray(gzip.decompress((folder / f"{split}-{kind}-ubyte.gz").read_bytes()))
        return torch.frombuffer(data, dtype=torch.uint8, offset=header_size)

    return read("images-idx3", 16).view(-1, 784), read("labels-idx1", 8).long()


class Trainer:
    def __init__(self) -> None:
        self.model = torch.nn.Sequential(torch.nn.Linear(784, 128), torch.nn.ReLU(), torch.nn.Linear(128, 10))
        self.servers = [
            worker.name for worker in rollcall.get_all_worker_infos() if worker.name.startswith("server")
        ]
        self.parameters = dict(self.model.named_parameters())
        if not self.servers:
            raise SystemExit("the job has no tensor_server; the top of train.py says how to start it")

    def scores(self, images: torch.Tensor) -> Any:
        return self.model(images / 127.5 - 0.6)

    def exchange(self, function: str, tensors: dict[str, Any], *more: Any) -> int:
        """Sends each server its share, and takes the weights that come back. Returns the job's step."""
        items = list(tensors.items())
        shares = [dict(items[index :: len(self.servers)]) for index in range(len(self.servers))]
        calls = [
            rollcall.rpc_async(server, function, args=(share, *more))
            for server, share in zip(self.servers, shares)
        ]
        snapshots = rollcall.wait_all(calls)
        for snapshot in snapshots:
            for name, weights in snapshot["weights"].items():
                self.parameters[name].data = torch.from_numpy(weights)
        return int(snapshots[0]["steps"])

    def train(self, images: torch.Tensor, labels: torch.Tensor, steps: int, crash_at: int | None) -> None:
        step = self.exchange("pull", self.parameters)
        print(f"starting at step {step}", flush=True)
        while step < steps:
            if crash_at is not None and step >= crash_at:
                os.kill(os.getpid(), signal.SIGKILL)
            batch = torch.randint(len(labels), (BATCH_SIZE,))
            self.model.zero_grad()
            torch.nn.functional.cross_entropy(self.scores(images[batch]), labels[batch]).backward()
            gradients = {name: parameter.grad for name, parameter in self.parameters.items()}
            step = self.exchange("push", gradients, LEARNING_RATE * (1 - step / steps))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--steps", type=int, default=4000, help="of all trainers together")
    parser.add_argument("--crash-at", type=int, help="the last trainer kills itself at this step, once")
    options = parser.parse_args()
    torch.set_num_threads(1)
    images, labels = load(options.data, "train")

    rollcall.init_rpc()
    crashes = rollcall.rank() == rollcall.launch_info().world_size - 1 and not rollcall.joined_late()
    trainer = Trainer()
    trainer.train(images, labels, options.steps, options.crash_at if crashes else None)
    images, labels = load(options.data, "t10k")
    print(
        f"test accuracy {100 * (trainer.scores(images).argmax(1) == labels).float().mean():.2f}%", flush=True
    )
    rollcall.shutdown()


if __name__ == "__main__":
    main()
