"""Finding a microVM's timer thread, in a made-up /proc. `test_production_host.py` has the real one."""

import threading

import pytest

from sandfarm_workers.machines.backends import timer_threads


class Kernel:
    def __init__(self, folder):
        self.proc = folder / "proc"
        (self.proc / "sys/kernel").mkdir(parents=True)
        (self.proc / "sys/kernel/pid_max").write_text("500\n")
        self.start(2, "kthreadd", parent=0)

    def start(self, pid, name="kvm-pit/1", parent=2, cgroup="/"):
        (folder := self.proc / str(pid)).mkdir()
        (folder / "comm").write_text(f"{name}\n")
        (folder / "stat").write_text(f"{pid} ({name}) S {parent} 0 0\n")
        (folder / "cgroup").write_text(f"0::{cgroup}\n")
        (self.proc / "loadavg").write_text(f"0.00 0.00 0.00 1/90 {pid}\n")

    def making_vm(self, name="ours", most_wait_s=60):
        (members := self.proc.with_name(name)).touch()
        return timer_threads.confining(members, most_wait_s, self.proc)

    def members(self, name="ours"):
        return self.proc.with_name(name).read_text()


@pytest.fixture
def kernel(tmp_path):
    return Kernel(tmp_path)


@pytest.mark.parametrize("pid", [495, 7], ids=["next", "after the PIDs have wrapped"])
def test_only_the_new_kernel_thread_is_moved(kernel, pid):
    kernel.start(492, cgroup="/sandfarm-0/other")  # Its number is passed over.
    kernel.start(490)
    with kernel.making_vm():
        kernel.start(491, parent=300)
        kernel.start(493, "kvm-pit/1) S 2 (", parent=300)
        kernel.start(494, "kworker/0:1")
        kernel.start(pid)

    assert kernel.members() == str(pid)


def test_none_is_moved_if_another_program_made_a_vm_meanwhile(kernel):
    with kernel.making_vm():
        kernel.start(10)
        kernel.start(11)

    assert kernel.members() == ""


def test_vms_are_made_in_turn_so_that_each_gets_its_own(kernel):
    def make_second():
        with kernel.making_vm("second"):
            kernel.start(11)

    with kernel.making_vm():
        (second := threading.Thread(target=make_second)).start()
        second.join(0.1)
        kernel.start(10)
    second.join()

    assert (kernel.members(), kernel.members("second")) == ("10", "11")


def test_a_vmm_that_hangs_holds_up_no_other(kernel):
    with kernel.making_vm("hanging"):
        kernel.start(10)
        with kernel.making_vm(most_wait_s=0.01):
            kernel.start(11)

    assert (kernel.members("hanging"), kernel.members()) == ("", "11")
