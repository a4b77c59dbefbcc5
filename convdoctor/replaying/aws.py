"""AWS Signature Version 4, which covers the host and the body. botocore, of the extra `aws`, does the signing."""

from __future__ import annotations

import hmac
import re
from collections.abc import Mapping
from functools import cache
from importlib.util import find_spec
from typing import Any

from convdoctor.errors import UsageError

_AUTHORIZATION = (
    r"AWS4-HMAC-SHA256 Credential=[^/]+/\d+/(?P<region>[^/]+)/(?P<service>[^/]+)/aws4_request, ?"
    r"SignedHeaders=(?P<signed>[^,]+), ?Signature=(?P<signature>\w+)"
)
_OF_THE_OLD_SIGNATURE = ("authorization", "host", "x-amz-date", "x-amz-security-token", "x-amz-content-sha256")


def is_signed(headers: Mapping[str, str]) -> bool:
    return re.match(_AUTHORIZATION, headers.get("authorization", "")) is not None


def can_sign() -> bool:
    return find_spec("botocore") is not None and _credentials() is not None


@cache
def _credentials() -> Any:
    """Get credentials from AWS's usual chain of variables, profiles, single sign-on and roles.

    They renew themselves.
    """
    import botocore.session

    return botocore.session.get_session().get_credentials()


def _signer(service: str, region: str) -> Any:
    if find_spec("botocore") is None:
        advice = "Install it: pip install botocore (the extra convdoctor[aws]), or use a Bedrock API key."
        raise UsageError("AWS signing", "needs botocore, which is missing", advice, "Nothing was sent.")
    from botocore.auth import SigV4Auth

    if _credentials() is None:
        advice = "Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        raise UsageError("AWS signing", "found no credentials", advice, "Nothing was sent.")
    return SigV4Auth(_credentials().get_frozen_credentials(), service, region)


def signed(method: str, url: str, headers: Mapping[str, str], body: bytes, service: str, region: str) -> dict[str, str]:
    """Return the headers with a signature.

    Besides AWS's own, only the content type is signed, so a hop may add others.
    """
    signer = _signer(service, region)
    from botocore.awsrequest import AWSRequest

    kept = {name: value for name, value in headers.items() if name.lower() not in _OF_THE_OLD_SIGNATURE}
    covered = {name: value for name, value in kept.items() if re.match("(?i)content-type|x-amz", name)}
    request = AWSRequest(method, url, covered, body)
    signer.add_auth(request)
    return kept | dict(request.headers)


def signed_anew(method: str, url: str, headers: Mapping[str, str], body: bytes) -> dict[str, str]:
    """Sign again, for the same service and region as the signature that the headers have."""
    old = re.match(_AUTHORIZATION, headers["authorization"])
    assert old
    return signed(method, url, headers, body, old["service"], old["region"])


def is_our_signature(method: str, url: str, headers: Mapping[str, str], body: bytes) -> bool:
    """Tell whether the client has our credentials. The proxy signs only then, or it would lend them to anyone."""
    old = re.match(_AUTHORIZATION, headers["authorization"])
    assert old
    signer = _signer(old["service"], old["region"])
    from botocore.awsrequest import AWSRequest

    # botocore would add `host`, where a client that speaks HTTP/2 has signed `:authority` instead.
    covered = [f"{name}:{' '.join(headers.get(name, '').split())}" for name in old["signed"].split(";")]
    signer.canonical_headers = lambda _: "\n".join(covered)
    signer.signed_headers = lambda _: old["signed"]
    request = AWSRequest(method, url, {}, body)
    request.context["timestamp"] = headers.get("x-amz-date", "")
    expected = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
    return hmac.compare_digest(expected, old["signature"])
