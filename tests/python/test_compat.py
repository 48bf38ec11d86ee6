"""rollcall.compat, beside PyTorch's own RPC."""

import socket
import sys
import textwrap

import pytest
import rollcall
from jobs import CLEAN_PYTHON, HERE, finish, start
from rollcall.compat import _token, rpc


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.delenv("ROLLCALL_TOKEN", raising=False)


def run_by_hand(workers, *words, variables=lambda rank, port: {}):
    """As programs for these libraries are often started. Returns rank 0's output."""
    with socket.socket() as reserved:  # It stays bound but does not listen, so nobody else is given the port.
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        processes = [start(*words, **variables(rank, reserved.getsockname()[1])) for rank in range(workers)]
        try:
            return [finish(process) for process in processes][0]  # noqa: RUF015
        finally:
            for process in processes:
                process.kill()
                process.wait()


def torch_variables(rank, port):
    only_loopback = {"TP_SOCKET_IFNAME": "lo", "GLOO_SOCKET_IFNAME": "lo", "RES_OPTIONS": "attempts:0"}
    return {"RANK": str(rank), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), **only_loopback}


def test_one_program_gives_the_same_results_under_both():
    def results(module):
        output = run_by_hand(
            3, sys.executable, HERE / "programs/torch_program.py", module, variables=torch_variables
        )
        return [line for line in output.splitlines() if line.startswith("result:")]

    theirs = results("torch.distributed.rpc")
    assert len(theirs) == 22 and results("rollcall.compat.rpc") == theirs


def test_it_meets_on_the_port_of_a_process_group():
    script = """
        import os, torch, torch.distributed as dist
        from rollcall.compat import rpc
        rank = int(os.environ.pop("RANK"))
        dist.init_process_group("gloo", rank=rank, world_size=2)
        rpc.init_rpc(f"w{rank}", rank=rank, world_size=2)
        print("sum", rpc.rpc_sync(f"w{1 - rank}", sum, ([1, 2],)))
        rpc.shutdown()
        dist.barrier()
        dist.destroy_process_group()
    """
    assert "sum 3" in run_by_hand(2, sys.executable, "-c", textwrap.dedent(script), variables=torch_variables)


def test_a_program_for_paddle_runs_without_pytorch():
    """Paddle itself is not installed. This follows its documented interface and its launcher's variables."""
    script = """
        import json, operator, os
        from rollcall.compat import rpc
        rank = int(os.environ["PADDLE_TRAINER_ID"])
        rpc.init_rpc(f"w{rank}")
        me = rpc.get_current_worker_info()
        print(me.name, me.rank, me.ip, [info.name for info in rpc.get_all_worker_infos()], rpc.get_worker_info("w1").rank)
        print(rpc.rpc_sync("w1", operator.add, args=(2, 3), timeout=-1), rpc.rpc_async("w1", fn=int, args=("ff",), kwargs={"base": 16}).wait())
        rpc.shutdown()
        rpc.init_rpc("alone", 0, 1, "127.0.0.1:0")
        try:
            rpc.rpc_sync("alone", json.loads, ("{",))
        except json.JSONDecodeError as error:
            print(isinstance(error, RuntimeError))
        rpc.shutdown()
    """

    def variables(rank, port):
        return {
            "PADDLE_TRAINER_ID": str(rank),
            "PADDLE_TRAINERS_NUM": "2",
            "PADDLE_MASTER_ENDPOINT": f"127.0.0.1:{port}",
        }

    output = run_by_hand(2, CLEAN_PYTHON, "-c", textwrap.dedent(script), variables=variables)
    assert output == "w0 0 127.0.0.1 ['w0', 'w1'] 1\n5 255\nTrue\n"


def test_what_is_not_supported_says_so():
    with pytest.raises(NotImplementedError, match="device maps"):
        rpc.TensorPipeRpcBackendOptions().set_device_map("w1", {0: 0})
    with pytest.raises(NotImplementedError, match="autograd"):
        rpc.RRef.backward(None)
    with pytest.raises(NotImplementedError, match="elastic"):
        rpc.init_rpc("late", rank=3)
    with pytest.raises(AttributeError, match="does not support 'server_process_global_profiler'"):
        _ = rpc.server_process_global_profiler


def test_the_secret_is_kept_from_other_users():
    token, path = _token.read_token(), _token.token_file()
    assert len(token) == 64 and _token.read_token() == token and path.stat().st_mode & 0o777 == 0o600
    path.chmod(0o644)
    with pytest.raises(rollcall.InvalidArgument, match="only you can read"):
        _token.read_token()
