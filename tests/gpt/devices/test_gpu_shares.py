"""Which GPUs each process takes. Launchers, nvidia-smi and JAX's coordinator are all stand-ins."""

import contextlib
import os
import socket
from types import SimpleNamespace
from unittest import mock

import jax
import pytest
from jax._src import clusters, distributed

from gpt.devices import hosts

LAUNCHERS = {
    "slurm": "SLURM_JOB_ID=7 SLURM_STEP_NODELIST=localhost SLURM_NTASKS={count} "
    "SLURM_PROCID={rank} SLURM_LOCALID={local}",
    "open-mpi": "OMPI_MCA_orte_hnp_uri=4096.0;tcp://127.0.0.1:1 OMPI_COMM_WORLD_SIZE={count} "
    "OMPI_COMM_WORLD_RANK={rank} OMPI_COMM_WORLD_LOCAL_RANK={local}",
}
EIGHT = "0 1 2 3 4 5 6 7"


@pytest.fixture(params=["slurm", "open-mpi", "flags under slurm"])
def shares(request, monkeypatch, tmp_path):
    """Joins as each (node, GPUs that nvidia-smi lists, variables), and returns what CUDA gets."""
    (tool := tmp_path / "nvidia-smi").write_text('#!/bin/sh\nprintf "GPU-%s\\n" $LISTED')
    tool.chmod(0o755)
    posted, settings = {}, {}
    client = SimpleNamespace(
        connect=lambda: None,
        key_value_set=posted.__setitem__,
        blocking_key_value_get=lambda key, _: posted[key],
    )
    runtime = mock.Mock(get_distributed_runtime_client=lambda *_, **__: client)
    monkeypatch.setattr(distributed, "_jax", runtime)
    # The other kinds of cluster would ask a metadata server.
    kinds = [clusters.OmpiCluster, clusters.SlurmCluster]
    monkeypatch.setattr(clusters.ClusterEnv, "_cluster_types", kinds)
    monkeypatch.setattr(distributed.xla_bridge, "backends_are_initialized", lambda: False)
    for config in (jax.config, distributed.config):
        monkeypatch.setattr(config, "update", settings.__setitem__)
    monkeypatch.setattr(hosts, "wait_for_all", lambda: None)

    def join(processes, rank):
        node, listed, own = processes[rank]
        local = [each[0] for each in processes[:rank]].count(node)
        launcher = LAUNCHERS.get(request.param, LAUNCHERS["slurm"])
        words = f"{launcher.format(count=len(processes), rank=rank, local=local)} {own}".split()
        variables = dict(word.split("=") for word in words)
        variables |= {"LISTED": listed, "PATH": str(tmp_path) if listed else "/nowhere"}
        monkeypatch.setattr(distributed, "global_state", distributed.State())
        monkeypatch.setattr(socket, "gethostname", lambda: node)
        settings["jax_cuda_visible_devices"] = "all"
        with mock.patch.dict(os.environ, variables, clear=True):
            if request.param in LAUNCHERS:
                hosts.join(None, None, None, detect=True)
            else:
                hosts.join("localhost:1", len(processes), rank, detect=False)
        return settings["jax_cuda_visible_devices"]

    def join_all(processes):
        for rank in range(len(processes)):
            with contextlib.suppress(KeyError):  # it would wait here for those that come later
                join(processes, rank)
        return " ".join(join(processes, rank) for rank in range(len(processes)))

    return join_all


def on_one_node(variable, *values):
    return [("a", EIGHT, f"{variable}={value}") for value in values]


CASES = {
    "one a node": ([("a", EIGHT, ""), ("b", EIGHT, "")], "all all"),
    "one a GPU": ([(node, "0 1", "") for node in "aabb"], "0 1 0 1"),
    "two a node": ([(node, EIGHT, "") for node in "abab"], "0,1,2,3 0,1,2,3 4,5,6,7 4,5,6,7"),
    "uneven nodes": ([(node, "0 1 2 3", "") for node in "aab"], "0,1 2,3 0,1"),
    "part of a node": (on_one_node("CUDA_VISIBLE_DEVICES", "4,5,6,7", "4,5,6,7"), "0,1 2,3"),
    "bound by variable": (on_one_node("CUDA_VISIBLE_DEVICES", "0,1", "2,3"), "all all"),
    "bound by control group": (
        [("a", listed, "CUDA_VISIBLE_DEVICES=0,1") for listed in ("0 1", "2 3")],
        "all all",
    ),
    "the user's choice": (on_one_node("JAX_LOCAL_DEVICE_IDS", "5", "2"), "5 2"),
    "no nvidia-smi, one a node": ([("a", "", ""), ("b", "", "")], "all all"),
    "no nvidia-smi, two a node": ([("a", "", "")] * 2, "0 1"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_process_takes_its_whole_share_of_gpus(shares, case):
    processes, expected = CASES[case]
    assert shares(processes) == expected
