"""The bot's own device: its identity, its one-time keys, and its Olm sessions with other devices.

The files are read again under the lock for each step, because `talaria send` may use them beside the gateway.
"""

import contextlib
import json
import logging
import uuid
from collections.abc import Awaitable, Callable, Collection

from vodozemac import Account, AnyOlmMessage, Curve25519PublicKey, Session

from adapters.matrix import api as matrix_api
from adapters.matrix.api import MatrixApi
from adapters.matrix.encryption import cross_signing
from adapters.matrix.encryption.directory import Directory, Peer
from adapters.matrix.encryption.encoding import MEGOLM, OLM, decode, encode, with_signature
from adapters.matrix.events import ENCRYPTED, Json, Undecryptable, get
from adapters.matrix.store import Store, digest
from core.platforms.adapter import NotSent

log = logging.getLogger(__name__)

ONE_TIME_KEYS = 100  # that the homeserver holds; each device that first writes to the bot takes one
MAX_SESSIONS = 200  # with one person's devices; the least recently used is dropped
_PICKLE_KEY = bytes(32)  # the files are protected as `.env` is, by their permissions
_FOREIGN_KEYS = (
    "another client has made encryption keys for the bot's device; remove MATRIX_ACCESS_TOKEN and MATRIX_DEVICE_ID, "
    "and set MATRIX_USER_ID and MATRIX_PASSWORD so that Talaria gets a device of its own, or set MATRIX_E2EE_MODE=off"
)

_Sessions = list[tuple[str, Session]]  # each with the other device's identity key, the most recently used first


class Device:
    """Exchanges Olm messages, which carry room keys, with other devices."""

    def __init__(self, api: MatrixApi, directory: Directory) -> None:
        self._api, self._directory = api, directory
        self._store = Store(api.settings.data_folder / "devices")
        self._me: Peer | None = None
        self.trust_problem = ""  # why the account has not signed this device

    async def me(self) -> Peer:
        return self._me or await self.publish()

    async def publish(self) -> Peer:
        """Make the device's keys if it has none, upload them, and have the account sign them."""
        session = await self._api.session()
        if not session.device:
            raise NotSent("MATRIX_ACCESS_TOKEN belongs to no device, which encryption needs; use one from a sign-in")
        async with self._store.locked():
            account = await self._load_account(session)
            me = Peer(session.user, session.device, account.curve25519_key.to_base64(), account.ed25519_key.to_base64())
            keys = {f"curve25519:{me.device}": me.identity_key, f"ed25519:{me.device}": me.signing_key}
            published = await self._directory.query([me.user])
            if get(published, dict, "device_keys", me.user, me.device, "keys") not in ({}, keys):
                raise NotSent(_FOREIGN_KEYS)
            identity = {"user_id": me.user, "device_id": me.device, "algorithms": [OLM, MEGOLM], "keys": keys}
            answer = await self._upload({"device_keys": _sign(account, me, identity)})
            await self._add_one_time_keys(account, me, get(answer, dict, "one_time_key_counts"))
            self.trust_problem = await cross_signing.sign_device(self._api, self._store, identity, published)
        if self.trust_problem:
            log.warning("Matrix: %s", self.trust_problem)
        self._me = me
        return me

    async def on_key_counts(self, counts: Json) -> None:
        """Replace the one-time keys that other devices have taken."""
        if _is_low(counts):
            me = await self.me()
            async with self._store.locked():
                await self._add_one_time_keys(self._read_account(me), me, counts)

    async def send(self, peers: Collection[Peer], kind: str, content: Json, *, anew: bool = False) -> set[Peer]:
        """Send an encrypted event to devices, and return those that could be reached. `anew` starts new sessions."""
        me = await self.me()
        known = {user: {key for key, _ in self._read_sessions(me, user)} for user in {peer.user for peer in peers}}
        strangers = [peer for peer in peers if anew or peer.identity_key not in known[peer.user]]
        one_time_keys = await self._directory.claim_one_time_keys(strangers) if strangers else {}
        messages: dict[str, Json] = {}
        async with self._store.locked():
            account = self._read_account(me)
            for user in known:
                sessions = self._read_sessions(me, user)
                for peer in (peer for peer in peers if peer.user == user):
                    with contextlib.suppress(ValueError):  # its keys are not usable
                        if session := _session_with(peer, sessions, account, one_time_keys.get(peer)):
                            messages.setdefault(user, {})[peer.device] = _encrypt(session, me, peer, kind, content)
                if user in messages:  # before sending, so that no step of a ratchet is ever used twice
                    await self._write_sessions(me, user, sessions)
        if messages:
            await self._api.call(
                "PUT", "v3/sendToDevice/{}/{}", ENCRYPTED, uuid.uuid4().hex, json={"messages": messages}
            )
        return {peer for peer in peers if peer.device in messages.get(peer.user, ())}

    async def receive(self, event: Json, keep: Callable[[Json], Awaitable[None]]) -> None:
        """Decrypt a to-device event and pass its payload to `keep`. Raises `Undecryptable`.

        The session is saved only afterwards. A message can be decrypted once, so a kill in between would lose it.
        """
        me, sender = await self.me(), get(event, str, "sender")
        async with self._store.locked():
            account, sessions = self._read_account(me), self._read_sessions(me, sender)
            count = len(sessions)
            try:
                payload = json.loads(_decrypt(get(event, dict, "content"), me, account, sessions))
            except (ValueError, RecursionError) as error:
                raise Undecryptable from error
            names = [get(payload, str, *path) for path in (["sender"], ["recipient"], ["recipient_keys", "ed25519"])]
            if names == [sender, me.user, me.signing_key]:
                await keep(payload)
                await self._write_sessions(me, sender, sessions)
                if len(sessions) > count:  # it used up a one-time key
                    await self._write_account(me.user, me.device, account)

    async def _add_one_time_keys(self, account: Account, me: Peer, counts: Json) -> None:
        if not _is_low(counts):
            return
        account.generate_one_time_keys(ONE_TIME_KEYS - get(counts, int, "signed_curve25519"))
        keys = [key.to_base64() for key in account.one_time_keys.values()]
        account.mark_keys_as_published()
        await self._write_account(me.user, me.device, account)
        # vodozemac numbers its keys. After a restore from a backup, those numbers would be taken.
        signed = {f"signed_curve25519:{digest(key)}": _sign(account, me, {"key": key}) for key in keys}
        await self._upload({"one_time_keys": signed})

    async def _upload(self, keys: Json) -> Json:
        return await self._api.call("POST", "v3/keys/upload", json=keys)

    async def _load_account(self, session: matrix_api.Session) -> Account:
        if saved := self._store.read(_account_file(session.user, session.device)):
            return Account.from_pickle(saved["account"], _PICKLE_KEY)
        await self._write_account(session.user, session.device, account := Account())
        return account

    def _read_account(self, me: Peer) -> Account:
        return Account.from_pickle(self._store.read(_account_file(me.user, me.device))["account"], _PICKLE_KEY)

    async def _write_account(self, user: str, device: str, account: Account) -> None:
        await self._store.write(_account_file(user, device), {"account": account.pickle(_PICKLE_KEY)})

    def _read_sessions(self, me: Peer, user: str) -> _Sessions:
        saved = self._store.read(_sessions_file(me, user)).get("sessions", ())
        return [(key, Session.from_pickle(pickle, _PICKLE_KEY)) for key, pickle in saved]

    async def _write_sessions(self, me: Peer, user: str, sessions: _Sessions) -> None:
        pickles = [(key, session.pickle(_PICKLE_KEY)) for key, session in sessions[:MAX_SESSIONS]]
        await self._store.write(_sessions_file(me, user), {"sessions": pickles})


def _account_file(user: str, device: str) -> str:
    return f"{digest(user, device)}/account"


def _sessions_file(me: Peer, user: str) -> str:
    return f"{digest(me.user, me.device)}/{digest(user)}"


def _is_low(counts: Json) -> bool:
    return get(counts, int, "signed_curve25519") < ONE_TIME_KEYS * 0.8


def _sign(account: Account, me: Peer, data: Json) -> Json:
    return with_signature(data, me.user, me.device, lambda message: account.sign(message).to_base64())


def _session_with(
    peer: Peer, sessions: _Sessions, account: Account, one_time_key: Curve25519PublicKey | None
) -> Session | None:
    """Return the session to use for a device. With a one-time key it is a new one, which is added to `sessions`."""
    if one_time_key:
        identity_key = Curve25519PublicKey.from_base64(peer.identity_key)
        sessions.insert(0, (peer.identity_key, account.create_outbound_session(identity_key, one_time_key)))
    return next((session for key, session in sessions if key == peer.identity_key), None)


def _encrypt(session: Session, me: Peer, peer: Peer, kind: str, content: Json) -> Json:
    payload = {
        "type": kind,
        "content": content,
        "sender": me.user,
        "sender_device": me.device,
        "keys": {"ed25519": me.signing_key},
        "recipient": peer.user,
        "recipient_keys": {"ed25519": peer.signing_key},
    }
    message_type, body = session.encrypt(json.dumps(payload).encode()).to_parts()
    ciphertext = {peer.identity_key: {"type": message_type, "body": encode(body)}}
    return {"algorithm": OLM, "sender_key": me.identity_key, "ciphertext": ciphertext}


def _decrypt(content: Json, me: Peer, account: Account, sessions: _Sessions) -> bytes:
    """Decrypt with one of `sessions` or with a new one, and move that to the front. Raises `ValueError`."""
    sender_key, ours = get(content, str, "sender_key"), get(content, dict, "ciphertext", me.identity_key)
    message = AnyOlmMessage.from_parts(1 if get(ours, int, "type") else 0, decode(get(ours, str, "body")))
    for index, (key, session) in enumerate(sessions):
        if key == sender_key:
            with contextlib.suppress(ValueError):
                plaintext = session.decrypt(message)
                sessions.insert(0, sessions.pop(index))
                return plaintext
    if (first_message := message.to_pre_key()) is None:
        raise ValueError("no session matches")
    session, plaintext = account.create_inbound_session(Curve25519PublicKey.from_base64(sender_key), first_message)
    sessions.insert(0, (sender_key, session))
    return plaintext
