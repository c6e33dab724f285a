import jwt
import pytest

from sandfarm_core import tokens
from sandfarm_core.errors import RequestError
from sandfarm_core.tokens import Signer, TicketChecker, generate_key_pair

SIGNING_KEY, PUBLIC_KEY = generate_key_pair()


def test_a_ticket_opens_one_placement_on_one_host():
    ticket = Signer(SIGNING_KEY).ticket("here", "sb1", 4)

    assert TicketChecker(PUBLIC_KEY, "here").placement(ticket) == ("sb1", 4)
    with pytest.raises(RequestError):
        TicketChecker(PUBLIC_KEY, "there").placement(ticket)


def test_nothing_else_passes_for_a_ticket():
    claims = {"aud": "gateway/here", "exp": 2**40, "sandbox": "sb1", "epoch": 1}
    for token in (
        Signer(generate_key_pair()[0]).ticket("here", "sb1", 1),
        Signer(SIGNING_KEY).session_token("project", "sb1", "cmd1"),
        jwt.encode(claims, None, "none"),
        jwt.encode(claims, PUBLIC_KEY, "HS256"),
        "Ж.\udc80.",
    ):
        with pytest.raises(RequestError, match="not valid"):
            TicketChecker(PUBLIC_KEY, "here").placement(token)


def test_a_session_token_expires(monkeypatch):
    signer = Signer(SIGNING_KEY)
    assert signer.project_of_session(signer.session_token("mine", "sb1", "cmd1"), "sb1", "cmd1") == "mine"
    monkeypatch.setattr(tokens, "SESSION_TOKEN_LIFE_S", -1)

    with pytest.raises(RequestError, match="expired"):
        signer.project_of_session(signer.session_token("mine", "sb1", "cmd1"), "sb1", "cmd1")
