import re

import pytest

from meslab.base.reporter import Reporter
from meslab.drivers.ec2.cloud import Cloud
from meslab.drivers.ec2.model import InstanceRequest
from meslab.drivers.ec2.tags import tags_of
from meslab.spec.ec2 import Ec2
from tests.support.aws import aws, aws_settings  # noqa: F401

MASTER = InstanceRequest("master-1", "master", None, None)
AGENT = InstanceRequest("agent-1", "agent", None, None)


def offering(aws, *types):  # noqa: F811
    rows = [{"InstanceType": kind, "Location": zone} for zone, kind in types]
    aws.hooks.append(
        lambda operation, parameters, send: (
            {"InstanceTypeOfferings": rows} if operation.endswith("Offerings") else send()
        )
    )


def users_tags(aws):  # noqa: F811
    """Returns the tags other than meslab's, for each resource that has any."""
    found = {key: tags_of(request) for key, request in aws.spot_requests.items()}
    for tag in aws.ec2.describe_tags()["Tags"]:
        found.setdefault(tag["ResourceId"], {})[tag["Key"]] = tag["Value"]
    own = re.compile(r"Name|meslab\..*")
    kept = ({k: v for k, v in tags.items() if not own.fullmatch(k)} for tags in found.values())
    return list(filter(None, kept))


def profiles(aws):  # noqa: F811
    """Returns the profile's ARN and the metadata's hop limit, for each instance with a profile."""

    def hops(instance_id):
        [found] = aws.ec2.describe_instances(InstanceIds=[instance_id])["Reservations"]
        return found["Instances"][0]["MetadataOptions"]["HttpPutResponseHopLimit"]

    listed = aws.ec2.describe_iam_instance_profile_associations()["IamInstanceProfileAssociations"]
    return {
        e["InstanceId"]: (e["IamInstanceProfile"]["Arn"], hops(e["InstanceId"])) for e in listed
    }


class Told(Reporter):
    def __init__(self):
        self.notes, self.warnings, self.questions = [], [], []

    def confirm(self, question):
        self.questions.append(question)
        return self.agrees

    def note(self, text):
        self.notes.append(text)

    def warn(self, text):
        self.warnings.append(text)


@pytest.fixture
def told():
    return Told()


@pytest.fixture
def cloud(aws, told):  # noqa: F811
    return Cloud("lab", None, told)


@pytest.fixture
def key_file(tmp_path):
    return tmp_path / "state" / "key"


@pytest.fixture
def up(cloud, key_file):
    def up(*wanted, cloud=cloud, key_file=key_file, **keys):
        settings = Ec2(**keys)
        choices = cloud.choices(settings, wanted or [MASTER, AGENT], priced=False)
        return cloud.provision(settings, choices, key_file)

    return up
