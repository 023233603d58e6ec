"""The records of folders, which say where results are."""

import shutil

from meslab.base import home
from meslab.base.reporter import Reporter
from meslab.drivers.hosts.hosts_file import HostsFile, HostsRecord
from meslab.jobs.folder_records import FolderRecords
from meslab.lifecycle.results import fetch_results
from tests.support.recorded import DATA


def test_a_version_1_record_on_ec2_that_cannot_be_fetched_is_kept_with_advice(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("MESLAB_HOME", str(tmp_path))
    shutil.copytree(DATA / "formats/v1/folders", home.jobs_folder("lab") / "folders")
    HostsFile("lab").write(HostsRecord("ec2"))  # with no host to connect to
    [problem] = fetch_results("lab", Reporter())
    assert problem.startswith("The results for /home/ada/project are still on gpu-box: ")
    assert problem.endswith("`meslab up` starts them and brings the results back.")
    [record] = FolderRecords("lab").not_held()
    assert record.read()[1]["sent"] == {
        "/home/ada/project/train.py": [1311, 2048, 1767225600 * 10**9]
    }
