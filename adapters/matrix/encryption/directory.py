"""Looks up other people's devices and their public keys."""

from collections.abc import Collection
from dataclasses import dataclass

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from vodozemac import Curve25519PublicKey

from adapters.matrix.api import MatrixApi
from adapters.matrix.encryption.encoding import decode, signed_part
from adapters.matrix.events import Json, get

FEDERATION_TIMEOUT_MS = 5000


@dataclass(frozen=True)
class Peer:
    """One device of one person."""

    user: str
    device: str
    identity_key: str  # Curve25519
    signing_key: str  # Ed25519

    def has_signed(self, data: Json) -> bool:
        """vodozemac's own check panics on a key of the wrong length, which anyone can publish."""
        signature = get(data, str, "signatures", self.user, f"ed25519:{self.device}")
        try:
            Ed25519PublicKey.from_public_bytes(decode(self.signing_key)).verify(decode(signature), signed_part(data))
        except (ValueError, InvalidSignature):
            return False
        return True


class Directory:
    """People's devices. They are cached only while `is_following`, when each sync reports whose have changed."""

    def __init__(self, api: MatrixApi) -> None:
        self._api = api
        self._cache: dict[str, list[Peer]] = {}
        self._changes = 0
        self.is_following = False

    def follow(self, is_following: bool) -> None:
        self.is_following = is_following
        self.forget(list(self._cache))

    def forget(self, users: Collection[str]) -> None:
        self._changes += bool(users)
        for user in users:
            self._cache.pop(user, None)

    async def query(self, users: Collection[str]) -> Json:
        request = {"device_keys": {user: [] for user in users}, "timeout": FEDERATION_TIMEOUT_MS}
        return await self._api.call("POST", "v3/keys/query", json=request)

    async def devices_of(self, users: Collection[str]) -> set[Peer]:
        found = {user: self._cache[user] for user in users if user in self._cache}
        if missing := [user for user in users if user not in found]:
            changes = self._changes
            answer = get(await self.query(missing), dict, "device_keys")
            fetched = {user: _parse_devices(user, get(answer, dict, user)) for user in missing if answer.get(user)}
            if self.is_following and changes == self._changes:  # or the answer may be older than a change
                self._cache |= fetched
            found |= fetched
        return {peer for peers in found.values() for peer in peers}

    async def claim_one_time_keys(self, peers: Collection[Peer]) -> dict[Peer, Curve25519PublicKey]:
        """Take a one-time key of each device that has a valid one."""
        wanted: dict[str, dict[str, str]] = {}
        for peer in peers:
            wanted.setdefault(peer.user, {})[peer.device] = "signed_curve25519"
        request = {"one_time_keys": wanted, "timeout": FEDERATION_TIMEOUT_MS}
        answer = await self._api.call("POST", "v3/keys/claim", json=request)
        return {
            peer: key
            for peer in peers
            for signed in get(answer, dict, "one_time_keys", peer.user, peer.device).values()
            if peer.has_signed(signed) and (key := _parse_key(get(signed, str, "key")))
        }


def _parse_devices(user: str, devices: Json) -> list[Peer]:
    """Return the devices whose keys are well formed and signed by the device itself."""
    peers = []
    for device, keys in devices.items():
        identity_key, signing_key = (get(keys, str, "keys", f"{kind}:{device}") for kind in ("curve25519", "ed25519"))
        peer = Peer(user, device, identity_key, signing_key)
        names_itself = (get(keys, str, "user_id"), get(keys, str, "device_id")) == (user, device)
        if names_itself and _parse_key(identity_key) and peer.has_signed(keys):
            peers.append(peer)
    return peers


def _parse_key(text: str) -> Curve25519PublicKey | None:
    try:
        return Curve25519PublicKey.from_base64(text)
    except ValueError:
        return None
