"""boto's own retries and errors, from a server on loopback that answers as told."""

import json
import threading
import traceback
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import botocore.endpoint
import pytest
from botocore.exceptions import ClientError
from botocore.utils import generate_login_cache_key

from meslab.base.errors import DriverDownError, InputError, MeslabError
from meslab.drivers.ec2 import network
from meslab.drivers.ec2.account import read_account
from meslab.drivers.ec2.api import Api, new_session
from meslab.drivers.ec2.cloud import Cloud
from meslab.drivers.optional import CloudAccount
from meslab.spec.ec2 import Ec2
from tests.support.aws import ARN, REGION

SECRET = "very-secret"


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        replies = self.server.replies
        status, body = replies.pop(0) if replies[1:] else replies[0]
        self.server.paths.append(self.path)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body.encode())

    do_GET = do_POST


def error(code, message="No.", status=400):
    detail = f"<Code>{code}</Code><Message>{message}</Message>"
    return status, f"<Response><Errors><Error>{detail}</Error></Errors></Response>"


@pytest.fixture
def server(aws_settings, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.paths, server.url = [], f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
            monkeypatch.setenv(name, SECRET)
        monkeypatch.setattr(botocore.endpoint, "time", SimpleNamespace(sleep=lambda seconds: None))
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.shutdown()


def failure_of_a_call(told):
    with pytest.raises(MeslabError) as raised:
        Cloud("lab", REGION, told, "owner").instances()
    assert SECRET not in "".join(traceback.format_exception(raised.value))
    assert raised.value.fix
    return raised.value


def failure_to_read(settings):
    with pytest.raises(MeslabError) as raised:
        read_account(settings)
    return raised.value


@pytest.mark.parametrize(
    ("reply", "kind", "words"),
    [
        (error("RequestExpired"), DriverDownError, "aws sso login"),
        (error("SignatureDoesNotMatch", f"token:{SECRET}"), DriverDownError, "does not accept"),
        (
            error("UnauthorizedOperation", f"No. Encoded authorization failure message: {SECRET}"),
            MeslabError,
            "not allow you ec2:DescribeInstances",
        ),
        (error("RequestLimitExceeded", status=503), DriverDownError, "throttling"),
        (error("VcpuLimitExceeded"), MeslabError, "Service Quotas"),
        (error("InternalError", status=500), DriverDownError, "AWS's side"),
        (error("Novel", "A new reason."), MeslabError, "A new reason (Novel)"),
        ((200, f"Log in to the hotel's network, {SECRET}"), DriverDownError, "is not AWS"),
    ],
)
def test_a_refusal_has_its_cause_and_its_fix(server, told, reply, kind, words):
    server.replies = [reply]
    failure = failure_of_a_call(told)
    assert type(failure) is kind
    assert words in str(failure)


def test_throttling_is_waited_out_and_a_full_zone_is_not(server, told):
    server.replies = [error("RequestLimitExceeded", status=503)] * 5 + [(200, "<Response/>")]
    assert Cloud("lab", REGION, told, "owner").instances() == []
    assert len(server.paths) == 6

    server.replies = [error("InsufficientInstanceCapacity", status=500)]
    with pytest.raises(ClientError, match="InsufficientInstanceCapacity"):
        Api(new_session(), REGION).ec2.run_instances(MinCount=1, MaxCount=1)
    assert len(server.paths) == 7


@pytest.mark.parametrize(
    ("profile", "words"),
    [
        ("", "no AWS credentials"),
        (f"credential_process = sh -c 'echo {SECRET} >&2; exit 1'", "could not be read"),
        (f"credential_process = echo {SECRET}", "could not be read"),
        ("credential_process = /no/such/program", "could not be read"),
        (
            "sso_start_url = https://sso.invalid\nsso_region = us-east-1\n"
            "sso_account_id = 123456789012\nsso_role_name = dev",
            "SSO session has expired",
        ),
        (f"login_session = {ARN}", "AWS login has expired"),
    ],
)
def test_credentials_that_cannot_be_had(server, aws_settings, monkeypatch, told, profile, words):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.setenv("AWS_LOGIN_CACHE_DIRECTORY", str(aws_settings.parent))
    aws_settings.write_text(f"[default]\n{profile}\n")
    failure = failure_of_a_call(told)
    assert isinstance(failure, DriverDownError)
    assert words in failure.cause
    assert str(failure_to_read(Ec2(region=REGION))) == str(failure)


def test_a_profile_from_aws_login_signs_requests(server, aws_settings, monkeypatch, told):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.setenv("AWS_LOGIN_CACHE_DIRECTORY", str(aws_settings.parent))
    aws_settings.write_text(f"[default]\nlogin_session = {ARN}\n")
    keys = dict.fromkeys(["accessKeyId", "secretAccessKey", "sessionToken", "accountId"], SECRET)
    token = dict.fromkeys(["refreshToken", "dpopKey", "clientId"], SECRET)
    token["accessToken"] = keys | {"expiresAt": "2999-01-01T00:00:00Z"}
    aws_settings.with_name(f"{generate_login_cache_key(ARN)}.json").write_text(json.dumps(token))
    server.replies = [(200, "<Response/>")]
    assert Cloud("lab", REGION, told, "owner").instances() == []

    monkeypatch.setattr("botocore.credentials.EC", None)  # as it is without awscrt
    assert "needs boto3[crt]" in failure_of_a_call(told).cause


def test_a_profile_that_is_not_there(server, monkeypatch, told):
    monkeypatch.setenv("AWS_PROFILE", "nobody")
    assert isinstance(failure_of_a_call(told), InputError)


def test_no_answer(server, told):
    server.shutdown()
    server.server_close()
    assert f"no answer from {server.url}" in failure_of_a_call(told).cause


def test_the_account_is_read_as_far_as_it_can_be(aws, monkeypatch):
    aws.quotas["L-DB2E81BA"] = 0
    assert read_account(Ec2()) == CloudAccount(REGION, ARN, 0)
    aws.refuse("GetServiceQuota", "AccessDeniedException")
    assert read_account(Ec2(region="eu-west-1")) == CloudAccount("eu-west-1", ARN, None)
    monkeypatch.setenv("AWS_ENDPOINT_URL", "not a url")
    assert "cannot be used" in failure_to_read(Ec2()).cause
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    assert "No AWS region" in failure_to_read(Ec2()).cause


def test_the_users_address_is_asked_for_past_any_proxy(server, monkeypatch):
    monkeypatch.setattr(network, "CHECKIP", server.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", server.url)
    server.replies = [(200, "203.0.113.7\n"), (200, "<html>")]
    assert network.public_address() == "203.0.113.7"
    assert server.paths == ["/"]  # a proxy is sent the whole URL
    with pytest.raises(DriverDownError, match="ssh_from"):
        network.public_address()
