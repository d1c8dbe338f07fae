"""Debian's Slurm on a controller and two nodes, which are namespaces of this machine.

Each host has its own network, processes, name, /run and /dev/shm, and they share only a bridge and the files. A host's
first process reads a pipe from this one, so all that runs on it ends when the tests do, however they end.
"""

import contextlib
import os
import shlex
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from conftest import BUILD, ROOT

SLURM = ROOT / ".deps/slurm/usr"
NODES = ["node1", "node2"]
ADDRESSES = {name: f"10.77.0.{number}" for number, name in enumerate(["head", *NODES], 1)}
UNSHARE = ["unshare", "--net", "--pid", "--ipc", "--uts", "--mount-proc", "--fork", "--kill-child"]
SHARED_CORES = {"OMP_NUM_THREADS": "1", "OMPI_MCA_mpi_yield_when_idle": "1"}
SOCKET = "/run/munge/socket"

BOOT = """
set -e
echo "$0" > /proc/sys/kernel/hostname
for name in hosts nsswitch.conf; do mount --bind "$name" "/etc/$name"; done
mount -t tmpfs -o mode=755 tmpfs /run
mount -t tmpfs tmpfs /dev/shm
mkdir /run/munge /run/slurm /run/tmp
install -m 600 munge.key /run/munge/key
ip link set lo up
echo up
read -r _
"""
# The waits are seconds where Slurm's own are minutes.
CONFIGURATION = """
ClusterName=test
SlurmctldHost=head
SlurmUser=root
PluginDir={plugins}
AuthInfo=socket={socket},cred_expire=5
StateSaveLocation=/run/slurm
SlurmdSpoolDir=/run/slurm
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
SlurmdLogFile={folder}/slurmd-%n.log
TmpFS=/run/tmp
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=sched_interval=1,batch_sched_delay=0,sched_min_interval=0
SlurmdParameters=config_overrides
ReturnToService=2
GresTypes=gpu
MessageTimeout=5
KillWait=120
SlurmdTimeout=15
NodeName=node[1-2] CPUs=1 RealMemory=1000
PartitionName=all Nodes=ALL Default=YES
"""


def wait_for(what, condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return found


def children_of(process):
    with contextlib.suppress(OSError):
        return [
            int(one)
            for task in Path(f"/proc/{process}/task").iterdir()
            for one in (task / "children").read_text().split()
        ]
    return []


class Cluster(contextlib.ExitStack):
    """Jobs start in `folder`, which stands for the repository."""

    def __init__(self, folder):
        super().__init__()
        if os.geteuid() != 0:
            pytest.skip("only root can make the hosts' namespaces")
        if not SLURM.exists() or not shutil.which("ip"):
            pytest.skip("Slurm and iproute2 are not here; as root, ./test python fetches them")
        if (tried := subprocess.run([*UNSHARE, "true"], capture_output=True, text=True)).returncode:
            pytest.skip(f"this machine allows no namespaces: {tried.stderr.strip()}")
        self.folder, self._hosts, self._first_processes = folder, {}, {}
        (self._plugins,) = SLURM.glob("lib/*/slurm-wlm")
        self._environment = {
            "PATH": f"{SLURM}/bin:{SLURM}/sbin:{os.environ['PATH']}",
            "LD_LIBRARY_PATH": f"{self._plugins}:{self._plugins.parent}",
            "SLURM_CONF": str(folder / "slurm.conf"),
            "OCTAVO_CACHE": str(folder / "cache"),
            "TMPDIR": "/run/tmp",
            **SHARED_CORES,
            **{name: os.environ[name] for name in os.environ if name.startswith(("OPENBLAS_", "TZ"))},
        }

    def start(self):
        folder = self.folder
        (folder / "build").symlink_to(BUILD)
        (folder / "munge.key").write_bytes(os.urandom(64))
        (folder / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
        names = ADDRESSES | {"localhost": "127.0.0.1"}
        (folder / "hosts").write_text("".join(f"{address} {name}\n" for name, address in names.items()))
        (folder / "slurm.conf").write_text(CONFIGURATION.format(plugins=self._plugins, socket=SOCKET, folder=folder))
        for name in ADDRESSES:
            self._boot(name)

    def reboot(self, node):
        self._ip("head", f"link delete {node}")
        self._hosts[node].communicate()
        self._boot(node)

    def run(self, *command, host="head"):
        enter = [
            "nsenter",
            f"--target={self._first_processes[host]}",
            "--net",
            "--pid",
            "--ipc",
            "--uts",
            "--mount",
            "--wd",
        ]
        words = [*enter, *map(str, command)]
        done = subprocess.run(
            words, env=self._environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, (shlex.join(words), done.stderr)
        return done.stdout

    def cut_link(self, node):
        """At the switch, so that the node's packets are lost and nothing tells it."""
        self._ip("head", f"link set {node} nomaster")

    def ranks_on(self, node):
        """Their process ids, as this process sees them."""
        family, found = [self._first_processes[node]], []
        for process in family:
            family += children_of(process)
            with contextlib.suppress(OSError):
                found += [process] * Path(f"/proc/{process}/exe").samefile(BUILD / "octavo")
        return found

    def _boot(self, name):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        host = subprocess.Popen([*UNSHARE, "bash", "-c", BOOT, name], cwd=self.folder, **pipes)
        self._hosts[name] = self.enter_context(host)
        assert host.stdout.readline() == "up\n"
        (self._first_processes[name],) = children_of(host.pid)
        link = f"{name} up master eth0 type veth peer eth0 netns {self._first_processes[name]}"
        self._ip("head", f"link add {link if name in NODES else 'eth0 type bridge'}")
        self._ip(name, f"address add {ADDRESSES[name]}/24 dev eth0")
        self._ip(name, "link set eth0 up")
        files = [f"--{kind}-file=/run/munge/{kind}" for kind in ("key", "pid", "seed", "log")]
        self.run("munged", f"--socket={SOCKET}", *files, host=name)
        if name in NODES:
            self.run("slurmd-wlm", "-d", SLURM / "sbin/slurmstepd-wlm", host=name)
        else:
            self.run("slurmctld-wlm", "-L", self.folder / "slurmctld.log")

    def _ip(self, host, words):
        subprocess.run(
            ["nsenter", f"--target={self._first_processes[host]}", "--net", "ip", *words.split()], check=True
        )
