"""Every check that needs an NVIDIA card. Each test's name goes into a row of docs/tested.md."""

import json

import pytest

import meslab
from tests.support.observe import eventually
from tests.support.tasks import launched

pytestmark = pytest.mark.timeout(1800)  # the first task unpacks an image of several gigabytes

CUDA, PYTORCH = "cuda_task.py", "torch_task.py"
OUT_OF_MEMORY = 2  # CUDA's result code
REFUSAL = {"docker": "EPERM", "embedded": "EACCES"}  # from the devices cgroup, and from Landlock
TRAINED = {"gpus": 1, "line": [3, 2]}


def verified(cluster, *needed):
    eventually(lambda: not any(agent.used["cpus"] for agent in cluster.agents))
    checks = {check["id"]: check for check in cluster.verify()["checks"]}
    assert [check for check in checks.values() if check["status"] == "fail"] == []
    assert [checks[name] for name in needed if checks[name]["status"] != "ok"] == []


def uuids(report):
    return [gpu["uuid"] for gpu in report["gpus"]]


def assert_fenced(host, cards, report):
    """Asserts that the task opens the devices of the GPUs that it computed on, and no other."""
    own = {f"/dev/nvidia{card.minor}" for card in cards if card.uuid in uuids(report)}
    assert report["devices"] == {
        f"/dev/nvidia{card.minor}": REFUSAL[host.driver]
        for card in cards
        if f"/dev/nvidia{card.minor}" in report["devices"]
    } | dict.fromkeys(own, "open")


def from_another_framework(host, cluster, command):
    fields = {"command": {"value": f"echo report=$({command}); sleep 600"}}
    if image := host.image():
        assert cluster.run(["python3", "-V"], image=image).exit_code == 0  # which loads the image
        mesos = {"image": {"type": "DOCKER", "docker": {"name": image}}}
        fields["container"] = {"type": "MESOS", "mesos": mesos}
    with launched(cluster, cluster.agents[0], fields, gpus=1, mem=1024) as task:
        return json.loads(task.says("report"))


class TestFenced:
    @pytest.fixture(scope="class")
    @classmethod
    def cluster(cls, host, cards):
        with host.up(gpus=len(cards)) as cluster:
            yield cluster

    def test_verify_with_fencing(self, cluster):
        verified(cluster, "gpu-fencing", "no-gpu-task", "queueing")

    def test_each_task_computes_on_its_own_card(self, host, cards, cluster):
        reports = host.reports(cluster, host.command(CUDA), count=len(cards))
        assert sorted(map(uuids, reports)) == sorted([card.uuid] for card in cards)
        for report in reports:
            assert_fenced(host, cards, report)

    def test_one_task_computes_on_every_card(self, host, cards, cluster):
        [report] = host.reports(cluster, host.command(CUDA), gpus=len(cards))
        assert sorted(uuids(report)) == sorted(card.uuid for card in cards)

    def test_CUDA_skips_the_cards_that_it_may_not_open(self, host, cards, cluster):
        if len(cards) < 2:
            pytest.skip("This needs two cards.")
        [report] = host.reports(cluster, f"unset CUDA_VISIBLE_DEVICES; {host.command(CUDA)}")
        assert (report["init"], len(report["gpus"])) == (0, 1)

    def test_a_task_without_GPUs_gets_none(self, host, cards, cluster):
        command = f"unset CUDA_VISIBLE_DEVICES; {host.command(CUDA)}"
        [report] = host.reports(cluster, command, gpus=0, mem=512)
        assert report["init"] != 0
        assert set(report["devices"].values()) == {REFUSAL[host.driver]}

    def test_any_framework_is_fenced(self, host, cards, cluster):
        report = from_another_framework(host, cluster, host.command(CUDA))
        assert len(report["gpus"]) == 1
        assert_fenced(host, cards, report)

    def test_top_shows_the_memory_of_each_card(self, cards, cluster):
        meslab.wait_until(  # an earlier test's task may still be ending
            lambda: {(row["uuid"], row["memory_total"]) for row in cluster.top()["gpus"]},
            lambda shown: shown == {(card.uuid, card.memory) for card in cards},
        )

    def test_PyTorch_trains(self, host, cluster):
        host.require_pytorch(cluster)
        assert host.reports(cluster, host.command(PYTORCH)) == [TRAINED]

    def test_PyTorch_joins_a_gang_with_NCCL(self, host, cards, cluster):
        if len(cards) < 2:
            pytest.skip("This needs two cards.")
        host.require_pytorch(cluster)
        assert host.reports(cluster, host.command(PYTORCH), count=2) == [TRAINED | {"sum": 3}] * 2


class TestShared:
    @pytest.fixture(scope="class")
    @classmethod
    def cluster(cls, host):
        with host.up(gpus=1, share=2, gpu_mode="auto") as cluster:
            if not cluster.agents[0].cards:
                pytest.skip("The driver found no card to share.")
            yield cluster

    def test_verify_with_sharing(self, cluster):
        verified(cluster, "tasks", "queueing")

    def test_two_tasks_compute_on_one_card(self, host, cluster):
        first, second = host.reports(cluster, host.command(CUDA), count=2)
        assert (len(uuids(first)), uuids(second)) == (1, uuids(first))

    def test_PyTorch_trains_on_a_shared_card(self, host, cluster):
        host.require_pytorch(cluster)
        command = f"unset RANK; {host.command(PYTORCH)}"  # NCCL refuses two ranks on one card
        assert host.reports(cluster, command, count=2) == [TRAINED] * 2


class TestLimited:
    @pytest.fixture(scope="class")
    @classmethod
    def cluster(cls, host):
        if host.driver == "embedded":
            pytest.skip("The embedded driver has no share_limits.")
        with host.up(gpu_devices=[0], share=4, share_limits=True) as cluster:
            yield cluster

    @pytest.fixture
    def allocate(self, host, cards):
        """A command that allocates an eighth of the card's memory, and then a third."""
        return host.command(CUDA, cards[0].memory // 8, cards[0].memory // 3)

    def test_verify_with_limits(self, cluster):
        verified(cluster, "cuda", "share-limits")

    def test_four_tasks_each_have_a_quarter_of_the_memory(self, host, cluster, allocate):
        reports = host.reports(cluster, allocate, count=4)
        assert [report["allocations"] for report in reports] == [[0, OUT_OF_MEMORY]] * 4

    def test_a_task_has_a_quarter_of_the_multiprocessors(self, host, cluster):
        command = host.command(CUDA)
        [limited] = host.reports(cluster, command)
        [whole] = host.reports(cluster, f"CUDA_MPS_PIPE_DIRECTORY=/no/mps {command}")
        part, total = (report["gpus"][0]["multiprocessors"] for report in (limited, whole))
        assert part == pytest.approx(total / 4, abs=2)  # they are handed out in pairs

    def test_any_framework_is_limited(self, host, cluster, allocate):
        assert from_another_framework(host, cluster, allocate)["allocations"] == [0, OUT_OF_MEMORY]

    def test_PyTorch_trains_within_its_limit(self, host, cluster):
        host.require_pytorch(cluster)
        assert host.reports(cluster, host.command(PYTORCH)) == [TRAINED]


def test_a_task_computes_on_counted_GPUs(host):
    with host.up(gpus=1, gpu_mode="counted") as cluster:
        if not cluster.agents[0].cards:
            pytest.skip("The driver found no card.")
        verified(cluster, "tasks")
        [report] = host.reports(cluster, host.command(CUDA))
        assert len(report["gpus"]) == cluster.agents[0].cards


def test_a_second_cluster_gets_other_cards(host, cards):
    with host.up("gpu-holder", gpus=1) as first:
        if len(cards) == 1:
            with pytest.raises(meslab.MeslabError, match=first.name):
                host.up_or_raise("gpu-checks", gpus=1)
            return
        with host.up_or_raise("gpu-checks", gpus=1) as second:
            [one], [other] = (host.reports(each, host.command(CUDA)) for each in (first, second))
    assert len({*uuids(one), *uuids(other)}) == 2
