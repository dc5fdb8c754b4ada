"""A Ray cluster on loopback, whose nodes each have a separate cache directory."""

import contextlib
import os
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from sentiment_search.environment import get_cache_directory
from sentiment_search.tracking.server import find_free_port
from tests import support

# The flag that keeps Ray on loopback also makes its CLI refuse to join a head node. This script
# overrides the flag for the CLI only, so that every server still binds to 127.0.0.1.
_RAY_CLI = """
import types
from ray.scripts import scripts
constants = vars(scripts.ray_constants) | {"ENABLE_RAY_CLUSTER": True}
scripts.ray_constants = types.SimpleNamespace(**constants)
scripts.main()
"""


@dataclass(frozen=True)
class Node:
    process: object
    cache_directory: Path


@dataclass(frozen=True)
class Cluster:
    address: str
    nodes: list[Node]


@contextlib.contextmanager
def start_two_node_cluster():
    import sentiment_search.engines.cpu.engine  # noqa: F401  (compiled once, for all nodes)

    address, nodes = f"127.0.0.1:{(port := find_free_port())}", []
    with contextlib.ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ray")))
        # Without this file, the head node queries the cloud providers' metadata services.
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        head_options = [
            "--head",
            f"--port={port}",
            "--include-dashboard=false",
            f"--temp-dir={home}",
        ]
        for index, options in enumerate([head_options, [f"--address={address}"]]):
            cache = home / f"cache{index}"
            shutil.copytree(get_cache_directory() / "kernels", cache / "kernels")
            environment = os.environ | {
                "HOME": str(home),
                "SENTIMENT_SEARCH_CACHE": str(cache),
                "SENTIMENT_SEARCH_STALL_SECONDS": "3",
                "PYTHONPATH": str(support.ROOT),
                "PYTHONUNBUFFERED": "1",
                "RAY_USAGE_STATS_REPORT_URL": "",  # or the head node reports the opt-out
                "RAY_worker_niceness": "0",
                "RAY_health_check_period_ms": "500",
            }
            command = [sys.executable, "-c", _RAY_CLI, "start", *options, "--block"]
            command += ["--num-cpus=1", "--num-gpus=0", "--object-store-memory=200000000"]
            command += ["--disable-usage-stats", "--min-worker-port=0", "--max-worker-port=0"]
            log_path = home / f"node{index}.log"
            log = stack.enter_context(log_path.open("w"))
            process = stack.enter_context(
                support.start_process(command, env=environment, cwd=home, stdout=log, stderr=log)
            )
            support.wait_until(lambda p=process, f=log_path: p.poll() or "--block" in f.read_text())
            assert process.poll() is None, log_path.read_text()
            nodes.append(Node(process, cache))
        yield Cluster(address, nodes)
