import base64

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from sandfarm_core import tokens
from sandfarm_core.errors import RequestError, SetupError
from sandfarm_core.records import ApiKey
from sandfarm_core.tokens import Signer, TicketChecker, generate_key_pair

SIGNING_KEY, PUBLIC_KEY = generate_key_pair()
KEY = ApiKey(id="key1", project="mine", role="member", created_at=0)


def test_a_ticket_opens_one_placement_on_one_host():
    ticket = Signer(SIGNING_KEY).ticket("here", "sb1", 4)

    assert TicketChecker(PUBLIC_KEY, "here").placement(ticket) == ("sb1", 4)
    with pytest.raises(RequestError):
        TicketChecker(PUBLIC_KEY, "there").placement(ticket)


def test_nothing_else_passes_for_a_ticket():
    claims = {"aud": "gateway/here", "exp": 2**40, "sandbox": "sb1", "epoch": 1}
    for token in (
        Signer(generate_key_pair()[0]).ticket("here", "sb1", 1),
        Signer(SIGNING_KEY).session_token(KEY, "sb1", "cmd1"),
        jwt.encode(claims, None, "none"),
        jwt.encode(claims, PUBLIC_KEY, "HS256"),
        "Ж.\udc80.",
    ):
        with pytest.raises(RequestError, match="not valid"):
            TicketChecker(PUBLIC_KEY, "here").placement(token)


def test_a_session_token_expires(monkeypatch):
    signer = Signer(SIGNING_KEY)
    assert signer.session_grant(signer.session_token(KEY, "sb1", "cmd1"), "sb1", "cmd1").project == "mine"
    monkeypatch.setattr(tokens, "SESSION_TOKEN_LIFE_S", -1)

    with pytest.raises(RequestError, match="expired"):
        signer.session_grant(signer.session_token(KEY, "sb1", "cmd1"), "sb1", "cmd1")


def test_every_listed_public_key_is_accepted_and_an_api_needs_its_own_among_them():
    new_signing_key, new_public_key = generate_key_pair()
    both = f"{PUBLIC_KEY}, {new_public_key}"
    old, new = Signer(SIGNING_KEY, both), Signer(new_signing_key, both)

    for maker, reader in ((old, new), (new, old)):
        token = maker.session_token(KEY, "sb1", "cmd1")
        assert reader.session_grant(token, "sb1", "cmd1").project == "mine"
        assert reader.has_signed(token)
        assert TicketChecker(both, "here").placement(maker.ticket("here", "sb1", 1)) == ("sb1", 1)
    assert not Signer(new_signing_key, new_public_key).has_signed(old.ticket("here", "sb1", 1))
    with pytest.raises(SetupError, match="hosts would refuse"):
        Signer(new_signing_key, PUBLIC_KEY)


def test_of_the_first_releases_tokens_only_the_brief_ones_of_commands_pass():
    signer, key = Signer(SIGNING_KEY), Ed25519PrivateKey.from_private_bytes(base64.b64decode(SIGNING_KEY))
    session, port = (
        jwt.encode({"aud": audience, "exp": 2**40, "project": "mine"}, key, "EdDSA")
        for audience in ("session/sb1/cmd1", "port/sb1/80")
    )

    assert signer.session_grant(session, "sb1", "cmd1").project == "mine"
    with pytest.raises(RequestError, match="not valid"):
        signer.port_grant(port, "sb1", 80)
