"""Turns boto's errors into meslab's."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from botocore import exceptions as boto
from botocore.parsers import ResponseParserError

from meslab.base.errors import DriverDownError, InputError, MeslabError

_LOG_IN = "Run `aws login`, `aws sso login` or `aws configure`, or choose another AWS_PROFILE."
RAISE_QUOTA = (
    "Request a higher quota in the Service Quotas console, under Amazon EC2, in this region. "
    "The quota counts vCPUs, and a new account has 0 for instances with GPUs."
)
NO_CAPACITY = (
    "InsufficientInstanceCapacity",
    "InsufficientCapacity",
    "UnfulfillableCapacity",
    "SpotMaxPriceTooLow",
)

_EXPIRED = ("ExpiredToken", "ExpiredTokenException", "RequestExpired")
_NOT_ACCEPTED = (
    "AuthFailure",
    "IncompleteSignature",
    "InvalidClientTokenId",
    "InvalidSignatureException",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
)
_DENIED = ("UnauthorizedOperation", "AccessDenied", "AccessDeniedException")
_THROTTLED = ("RequestLimitExceeded", "Throttling", "ThrottlingException")
_QUOTAS = ("VcpuLimitExceeded", "InstanceLimitExceeded", "MaxSpotInstanceCountExceeded")
_SERVICES = {"GetParameter": "ssm", "AssumeRole": "sts", "GetCallerIdentity": "sts"}
_FIXES = {
    "OptInRequired": "Accept the image's terms in AWS Marketplace, or finish signing up for EC2.",
    "PendingVerification": "AWS is verifying the account. Try again when its email says so.",
    "OperationNotPermitted": "Turn off the instance's protection in the EC2 console, then retry.",
    "AuthFailure.ServiceLinkedRoleCreationNotPermitted": "Ask the account's administrator to run "
    "`aws iam create-service-linked-role --aws-service-name spot.amazonaws.com`.",
    **dict.fromkeys(_QUOTAS, RAISE_QUOTA),
    **dict.fromkeys(NO_CAPACITY, "Try again later, or run `meslab down` and choose another type."),
}


def error_code(error: boto.ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")


def error_message(error: boto.ClientError) -> str:
    text = error.response.get("Error", {}).get("Message") or "no reason given"
    return re.sub(r"\s*Encoded authorization failure message.*", "", text, flags=re.S).rstrip(". ")


@contextmanager
def ignoring(*codes: str) -> Iterator[None]:
    try:
        yield
    except boto.ClientError as error:
        if error_code(error) not in codes:
            raise


@contextmanager
def translating_errors() -> Iterator[None]:
    """Turns boto's errors in the block into meslab's.

    The original is dropped even from the traceback, since some quote the request's session token.
    """
    try:
        yield
    except boto.ClientError as error:
        raise _from_reply(error) from None
    except boto.BotoCoreError as error:
        raise _from_client(error) from None
    except ResponseParserError:
        raise DriverDownError(
            "The server that answered is not AWS.", "Check your proxy, and AWS_ENDPOINT_URL."
        ) from None
    except RuntimeError as error:
        if "credentials are still expired" not in str(error):  # botocore has no class for it
            raise
        raise DriverDownError("Your AWS credentials have expired.", _LOG_IN) from None


def _from_reply(error: boto.ClientError) -> MeslabError:
    kind, call = error_code(error), error.operation_name
    if kind in _EXPIRED:
        return DriverDownError(
            "Your AWS credentials have expired, or this machine's clock is wrong.", _LOG_IN
        )
    if kind in _NOT_ACCEPTED:
        return DriverDownError(
            f"AWS does not accept your credentials ({kind}).",
            f"{_LOG_IN} A wrong clock, or a region that is not enabled, also causes this.",
        )
    if kind in _DENIED:
        return MeslabError(
            f"AWS does not allow you {_SERVICES.get(call, 'ec2')}:{call}: {error_message(error)}.",
            "Ask the account's administrator for the actions that docs/ec2.md lists.",
        )
    if kind in _THROTTLED:
        return DriverDownError(
            f"AWS is throttling this account, and refused {call} each time.",
            "Wait a minute, and run the command again.",
        )
    cause = f"AWS refused {call}: {error_message(error)} ({kind})."
    if kind in _FIXES:
        return MeslabError(cause, _FIXES[kind])
    if error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0) >= 500:
        return DriverDownError(cause, "The fault is on AWS's side. Run the command again.")
    return MeslabError(cause, "Fix the problem that AWS names, and run the command again.")


def _from_client(error: boto.BotoCoreError) -> MeslabError:
    if isinstance(error, boto.NoCredentialsError):
        return DriverDownError("There are no AWS credentials on this machine.", _LOG_IN)
    if isinstance(error, boto.SSOError | boto.TokenRetrievalError):
        return DriverDownError(
            "Your AWS SSO session has expired, or you have not logged in.", "Run `aws sso login`."
        )
    if isinstance(error, boto.LoginInsufficientPermissions):
        return DriverDownError(
            "AWS does not allow you signin:CreateOAuth2Token, which renews an `aws login`.",
            "Ask the account's administrator for that action.",
        )
    if isinstance(error, boto.LoginError):
        return DriverDownError(
            "Your AWS login has expired, or you have not logged in.", "Run `aws login`."
        )
    if isinstance(error, boto.MissingDependencyException):
        return DriverDownError(
            "This AWS profile needs boto3[crt], from meslab's extra [ec2].",
            "In meslab's clone, run: pip install '.[ec2]'",
        )
    if isinstance(error, boto.CredentialRetrievalError):  # it quotes a program's output
        source = error.kwargs.get("provider")
        return DriverDownError(f"Your AWS credentials could not be read from {source}.", _LOG_IN)
    if isinstance(error, boto.ProfileNotFound):
        return InputError(f"{error}.", "Set AWS_PROFILE to one of `aws configure list-profiles`.")
    if isinstance(error, boto.ConnectionError | boto.HTTPClientError):
        where = str(error.kwargs.get("endpoint_url") or "AWS")
        return DriverDownError(
            f"There is no answer from {where} ({type(error).__name__}).",
            "Check your network, your proxy and the region's name.",
        )
    return DriverDownError(f"AWS cannot be used: {str(error).rstrip('.')}.", _LOG_IN)
