"""Nexmark's people, auctions and bids. Each value depends only on the seed and the event's number.

So there is no generator to advance: a random number is a hash of the event's.
"""

from collections.abc import Callable, Mapping
from functools import cached_property
from hashlib import blake2b
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors import Indices

CYCLE = 50
SLOTS = {"person": range(1), "auction": range(1, 4), "bid": range(4, CYCLE)}
"""Which events of each cycle are of each kind."""
TIME = pa.timestamp("us")

_FIRST_ID = 1000
_ID_LEAD = 10  # An event may name a person or auction that is this far from existing.
_HOT_SPAN = 100  # The hot key moves on after this many ids.
_ACTIVE_PEOPLE, _OPEN_AUCTIONS = 1000, 100
_LONGEST_AUCTION_EVENTS = 3330
_HOT_CHANNELS, _COLD_CHANNELS = ["Google", "Facebook", "Baidu", "Apple"], 10_000
_CITIES = "Tucson,Los Angeles,San Diego,Boise,Portland,Salem,Spokane,Seattle,Reno,Laramie"
_GIVEN_NAMES = "Ada,Boris,Chen,Dara,Emeka,Farah,Gus,Hana,Ivan,Jorge,Kirsten"
_FAMILY_NAMES = "Alvarez,Brandt,Costa,Dubois,Eriksen,Fujita,Gupta,Haddad,Ito"
_STATES = "AZ,CA,ID,OR,WA,WY"
# A power taken for each event could round differently on another processor.
_PRICE_STEPS = np.rint(np.logspace(2, 8, 601)).astype(np.int64)
# Free text is drawn from this many strings, which is many times faster than spelling each.
_TEXTS = 4096


class Model:
    """The seeded random choices behind events, each a function of the event's number."""

    def __init__(self, seed: int, start_us: int, events_per_second: float) -> None:
        self._seed = seed
        self._start_us = start_us
        self._rate = events_per_second
        self._texts: dict[str, pa.Array] = {}

    def below(self, bound: int | Indices, events: Indices, purpose: str) -> Indices:
        """A number from 0 to below `bound`, at most 2**31, for each event."""
        salt = blake2b(f"{self._seed} {purpose}".encode(), digest_size=8).digest()
        # SplitMix64, as far as its high bits need.
        bits = events.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        bits += np.uint64(int.from_bytes(salt))
        bits ^= bits >> np.uint64(30)
        bits *= np.uint64(0xBF58476D1CE4E5B9)
        bits ^= bits >> np.uint64(27)
        bits *= np.uint64(0x94D049BB133111EB)
        bits >>= np.uint64(32)
        return bits.view(np.int64) * bound >> 32

    def time_us(self, events: Indices) -> Indices:
        """Each event's time, which is a whole number of milliseconds after the start."""
        return self._start_us + (events * 1000.0 / self._rate).astype(np.int64) * 1000

    def expiry_us(self, events: Indices) -> Indices:
        lifetime = 1 + self.below(_LONGEST_AUCTION_EVENTS, events, "expires")
        return np.maximum(self.time_us(events + lifetime), self.time_us(events) + 1000)

    def text(self, events: Indices, purpose: str, shortest: int, longest: int) -> pa.Array:
        if purpose not in self._texts:
            lengths = shortest + self.below(longest - shortest + 1, np.arange(_TEXTS), purpose)
            offsets = np.append(0, lengths.cumsum()).astype(np.int32)
            letters = ord("a") + self.below(
                26, np.arange(offsets[-1], dtype=np.int64), f"{purpose} letters"
            )
            buffers = pa.py_buffer(offsets), pa.py_buffer(letters.astype(np.uint8))
            self._texts[purpose] = pa.StringArray.from_buffers(_TEXTS, *buffers)
        return self._texts[purpose].take(self.below(_TEXTS, events, f"{purpose} choice"))

    def one_of(self, events: Indices, choices: str) -> pa.Array:
        words = pa.array(choices.split(","))
        return words.take(self.below(len(words), events, choices))

    def price(self, events: Indices, purpose: str) -> Indices:
        """A price for each event, from 100 to 100,000,000, evenly over the orders of magnitude."""
        step = self.below(len(_PRICE_STEPS) - 1, events, f"{purpose} step")
        lowest = _PRICE_STEPS[step]
        prices: Indices = lowest + self.below(_PRICE_STEPS[step + 1] - lowest, events, purpose)
        return prices

    def person_id(self, events: Indices, purpose: str, hot_offset: int) -> Indices:
        return self._recent_id(events, purpose, events // CYCLE, _ACTIVE_PEOPLE, 75, hot_offset)

    def auction_id(self, events: Indices) -> Indices:
        return self._recent_id(events, "auction", events // CYCLE * 3 + 2, _OPEN_AUCTIONS, 50, 0)

    def _recent_id(
        self,
        events: Indices,
        purpose: str,
        newest: Indices,
        recent: int,
        hot_percent: int,
        hot_offset: int,
    ) -> Indices:
        oldest = np.maximum(newest - recent, 0)
        cold = oldest + self.below(newest + 1 + _ID_LEAD - oldest, events, purpose)
        hot = newest // _HOT_SPAN * _HOT_SPAN + hot_offset
        is_hot = self.below(100, events, f"hot {purpose}") < hot_percent
        return _FIRST_ID + np.where(is_hot, hot, cold)

    def card(self, events: Indices) -> pa.Array:
        groups = (1000 + self.below(9000, events, f"card {place}") for place in range(4))
        return pc.binary_join_element_wise(*map(_digits, groups), " ")

    def channel_number(self, events: Indices) -> Indices:
        """A channel for each bid. Half of all bids come through the few hot channels."""
        drawn, hot_count = self.below(2 * _COLD_CHANNELS, events, "channel"), len(_HOT_CHANNELS)
        return np.where(drawn < _COLD_CHANNELS, hot_count + drawn, drawn % hot_count)

    @cached_property
    def channels(self) -> pa.Array:
        cold = _join("channel-", _digits(np.arange(_COLD_CHANNELS)))
        return pa.concat_arrays([pa.array(_HOT_CHANNELS), cold])

    @cached_property
    def urls(self) -> pa.Array:
        """A URL for each channel."""
        numbers = np.arange(len(self.channels))
        folders = [_join(self.text(numbers, f"folder {depth}", 3, 4), "/") for depth in range(3)]
        is_tagged = (numbers >= len(_HOT_CHANNELS)) & (self.below(10, numbers, "tagged") > 0)
        tags = _join("&channel_id=", _digits(self.below(2**31, numbers, "tag")))
        query = pc.if_else(is_tagged, tags, "")
        return _join("https://www.nexmark.com/", *folders, "item.htm?query=1", query)


def _join(*parts: str | pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")


def _digits(numbers: Indices) -> pa.Array:
    return pa.array(numbers).cast(pa.string())


class Attribute(NamedTuple):
    """One column of a kind of event: its type, and how to compute it from event numbers."""

    type: pa.DataType
    values: Callable[[Model, Indices], "Indices | pa.Array"]


_NUMBER, _TEXT = pa.int64(), pa.string()
_DATE_TIME = Attribute(TIME, Model.time_us)

# `extra` pads a person to Nexmark's nominal 200 bytes, an auction to 500 and a bid to 100.
ATTRIBUTES: Mapping[str, Mapping[str, Attribute]] = {
    "person": {
        "id": Attribute(_NUMBER, lambda _, events: _FIRST_ID + events // CYCLE),
        "name": Attribute(
            _TEXT,
            lambda model, events: _join(
                model.one_of(events, _GIVEN_NAMES), " ", model.one_of(events, _FAMILY_NAMES)
            ),
        ),
        "email_address": Attribute(
            _TEXT,
            lambda model, events: _join(
                model.text(events, "user", 3, 6), "@", model.text(events, "domain", 3, 4), ".com"
            ),
        ),
        "credit_card": Attribute(_TEXT, Model.card),
        "city": Attribute(_TEXT, lambda model, events: model.one_of(events, _CITIES)),
        "state": Attribute(_TEXT, lambda model, events: model.one_of(events, _STATES)),
        "date_time": _DATE_TIME,
        "extra": Attribute(_TEXT, lambda model, events: model.text(events, "person", 112, 167)),
    },
    "auction": {
        "id": Attribute(
            _NUMBER, lambda _, events: _FIRST_ID + events // CYCLE * 3 + events % CYCLE - 1
        ),
        "item_name": Attribute(_TEXT, lambda model, events: model.text(events, "item", 3, 19)),
        "description": Attribute(_TEXT, lambda model, events: model.text(events, "about", 3, 99)),
        "initial_bid": Attribute(_NUMBER, lambda model, events: model.price(events, "initial")),
        "reserve": Attribute(
            _NUMBER,
            lambda model, events: model.price(events, "initial") + model.price(events, "reserve"),
        ),
        "date_time": _DATE_TIME,
        "expires": Attribute(TIME, Model.expiry_us),
        "seller": Attribute(_NUMBER, lambda model, events: model.person_id(events, "seller", 0)),
        "category": Attribute(
            _NUMBER, lambda model, events: 10 + model.below(5, events, "category")
        ),
        "extra": Attribute(_TEXT, lambda model, events: model.text(events, "auction", 312, 467)),
    },
    "bid": {
        "auction": Attribute(_NUMBER, Model.auction_id),
        "bidder": Attribute(_NUMBER, lambda model, events: model.person_id(events, "bidder", 1)),
        "price": Attribute(_NUMBER, lambda model, events: model.price(events, "price")),
        "channel": Attribute(
            _TEXT, lambda model, events: model.channels.take(model.channel_number(events))
        ),
        "url": Attribute(
            _TEXT, lambda model, events: model.urls.take(model.channel_number(events))
        ),
        "date_time": _DATE_TIME,
        "extra": Attribute(_TEXT, lambda model, events: model.text(events, "bid", 54, 81)),
    },
}
