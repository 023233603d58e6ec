"""`meslab run` starts the scheduler before it has loaded the cluster's driver."""

from dataclasses import replace

from meslab.base import home
from meslab.jobs.scheduler import launcher
from meslab.lifecycle.jobs import start_queue_early
from meslab.state.store import Store
from tests.support.cli import meslab_cli


def test_only_a_local_cluster_gets_a_scheduler_which_ends_with_it(start, name):
    assert name in meslab_cli("run", "--name", name, "true", expect=1).stderr
    assert not Store(name).folder.exists()

    cluster, store, folder = start(agents=1), Store(name), home.queue_folder(name)
    record = store.read()
    store.write(replace(record, driver="ssh"))
    start_queue_early(name)
    store.write(record)
    assert not folder.exists()  # or the queue would run here, and not on the master's host

    start_queue_early(name)
    assert launcher.is_running(str(folder))
    assert cluster.run(["true"]).exit_code == 0
    cluster.down()
    assert not store.folder.exists()


def test_a_scheduler_that_got_no_job_does_not_disturb_stop_and_up(start, name):
    cluster = start(agents=1)
    meslab_cli("run", "--name", name, "--count", 0, "true", expect=2)
    cluster.stop()
    assert "not running" in meslab_cli("run", "--name", name, "true", expect=1).stderr
    meslab_cli("up", "--name", name)
    assert meslab_cli("run", "--name", name, "--", "echo", "hello").stdout == "hello\n"
