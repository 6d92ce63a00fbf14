"""Jobs of two ranks on the loopback interface."""

import os
import socket
import subprocess
import sys

LOOPBACK = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "OMP_NUM_THREADS": "1"}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def torchrun(*arguments, cwd=None):
    place = ["--nproc-per-node", "2", "--master-addr", "127.0.0.1", "--master-port", free_port()]
    command = [sys.executable, "-m", "torch.distributed.run", *place, *map(str, arguments)]
    return subprocess.run(command, env=LOOPBACK, cwd=cwd, capture_output=True, text=True, timeout=240)
