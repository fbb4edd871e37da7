"""Signatures, filters and templates."""

import hmac

import pytest
from pydantic import ValidationError

from core.base.errors import UserError
from core.settings.webhooks import Route, WebhookSection
from core.webhooks import routes, signatures
from core.webhooks.payloads import WebhookEvent, fill, parse_json, passes

NOW = 1614265330
# The examples in GitHub's "Validating webhook deliveries", and in Svix's guide to verifying by hand.
GITHUB = ("It's a Secret to Everybody", b"Hello, World!")
GITHUB_DIGEST = "757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
STANDARD = ("whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw", b'{"test": 2432232314}')
STANDARD_FIELDS = {
    "id": "msg_p5jXN8AQM9LWM0D4loKWxJek",
    "timestamp": str(NOW),
    "signature": "v1,b2xk v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=",
}
V2_DIGEST = hmac.digest(GITHUB[0].encode(), b"1614265330.Hello, World!", "sha256").hex()
TIMED = [
    (*STANDARD, {f"webhook-{name}": value for name, value in STANDARD_FIELDS.items()}),
    (*STANDARD, {f"svix-{name}": value for name, value in STANDARD_FIELDS.items()}),
    (*GITHUB, {"x-webhook-signature-v2": V2_DIGEST, "x-webhook-timestamp": str(NOW)}),
]
UNTIMED = [
    (*GITHUB, {"x-hub-signature-256": f"sha256={GITHUB_DIGEST}"}),
    (*GITHUB, {"x-gitea-signature": GITHUB_DIGEST}),
    (*GITHUB, {"x-webhook-signature": GITHUB_DIGEST}),
    (*GITHUB, {"x-gitlab-token": GITHUB[0]}),
    (*GITHUB, {"authorization": f"Bearer {GITHUB[0]}"}),
]


@pytest.mark.parametrize(("secret", "body", "headers"), TIMED + UNTIMED)
def test_only_the_right_signature_is_accepted(monkeypatch, secret, body, headers):
    monkeypatch.setattr("time.time", lambda: NOW)

    assert signatures.is_authentic(headers, body, secret)
    assert not signatures.is_authentic(headers, body, secret[:-1] + "x")
    assert signatures.is_authentic(headers, body + b" ", secret) == bool(
        {"x-gitlab-token", "authorization"} & set(headers)
    )
    for name in headers:
        for value in ("", "é\udcff", "9" * 5000):
            assert not signatures.is_authentic(headers | {name: value}, body, secret)


@pytest.mark.parametrize(("secret", "body", "headers"), TIMED)
def test_an_old_timestamp_cannot_fall_back_on_a_weaker_scheme(monkeypatch, secret, body, headers):
    monkeypatch.setattr("time.time", lambda: NOW + 301)

    assert not signatures.is_authentic(headers | {"x-gitlab-token": secret}, body, secret)


@pytest.mark.parametrize(("host", "secret"), [("::1", ""), ("::1", "${UNSET}"), ("0.0.0.0", "INSECURE_NO_AUTH")])
def test_a_route_needs_a_real_secret(host, secret):
    with pytest.raises(UserError, match="takes no requests"):
        routes.secret_of(WebhookSection(host=host), Route(secret=secret))


EVENT = WebhookEvent("issues", {"n": 7, "issue": {"title": 'Disk "full"\n]', "labels": ["bug"]}}, {"x-env": "prod"})


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ({"field": "issue.title", "exists": True}, True),
        ({"field": "issue.body", "exists": False}, True),
        ({"field": "n", "missing": True}, False),
        ({"field": "payload.n", "equals": 7}, True),
        ({"field": "nothing", "equals": None}, False),
        ({"field": "nothing", "not_equals": 7}, True),
        ({"field": "issue.title", "contains": "full"}, True),
        ({"field": "issue.labels", "contains": "bu"}, False),
        ({"field": "event", "in": ["push", "issues"]}, True),
        ({"field": "issue.labels.0", "in_file": "labels.txt"}, True),
        ({"field": "headers.X-Env", "regex": "^pro"}, True),
        ({"all": [{"field": "n", "equals": 7}, {"field": "n", "equals": 8}]}, False),
        ({"any": [{"field": "n", "equals": 8}, {"not": {"field": "n", "equals": 9}}]}, True),
    ],
)
def test_filters(tmp_path, written, expected):
    (tmp_path / "labels.txt").write_text("docs\nbug\n")

    assert passes(Route(filters=written).filters[0], EVENT, tmp_path) is expected


@pytest.mark.parametrize("written", [{"field": "n"}, {"field": "n", "equal": 1}, {"equals": 1}, {"not": None}, "n"])
def test_a_filter_that_would_test_nothing_is_an_error(written):
    with pytest.raises(ValidationError):
        Route(filters=[written])


def test_a_value_cannot_leave_its_quotes_in_a_prompt():
    template = "{event_type} #{n} {issue.title} {issue.labels} {absent}"

    assert fill(template, EVENT) == 'issues #7 Disk "full"\n] ["bug"] {absent}'
    assert fill(template, EVENT, quote=True) == r'"issues" #7 "Disk \"full\"\n]" ["bug"] {absent}'


def test_a_payload_is_made_storable_or_refused():
    assert parse_json(rb'{"a": "\ud800"}') == {"a": "\ufffd"}
    for source in (b"", b"\xff", b"[" * 101 + b"]" * 101, b"[" * 100_000):
        with pytest.raises(UserError):
            parse_json(source)
