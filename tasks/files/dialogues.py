"""Read dialogues as one row for each turn of the user, with the system's words before it and the state after it."""

from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING, Any

from ...common.console import counted, warn
from ...common.errors import UserError
from ...data.readers.records import Record, Request
from ..examples import State, Turn, text_of, whole_words
from .cells import as_label, as_number, as_text, is_empty, is_placeholder
from .columns import folded, is_label_name, usual_column
from .lists import parse_list

if TYPE_CHECKING:
    from ..kinds.kind import RawTable

DONT_CARE = "dontcare"
INTENT_SLOT = "intent"  # the slot whose value chooses the intent in the schema
TURN = "its turn"  # the column that `as_turns` adds
_STEMS = ("dialogue", "dialog", "conversation", "conv", "thread", "session", "chat", "ticket")
COLUMNS = {
    "dialogue": [[stem + end for stem in _STEMS for end in ("id", "idx", "")] + ["对话", "会话"], ["id"]],
    "text": [["text", "user", "userutterance", "usertext", "utterance", "message", "content", "用户", "文本"]],
    "pair": [["system", "systemutterance", "systemtext", "agent", "assistant", "bot", "系统", "客服"]],
    "label": [["state", "beliefstate", "状态"]],
    "offer": [["offer", "offers", "offered"]],
    "speaker": [["speaker", "role"]],
    "number": [["turn", "turnid", "turnidx", "turnindex"]],
}
_USERS = ("user", "usr", "customer", "client", "human", "用户", "客户")
_SYSTEMS = (*COLUMNS["pair"][0], "sys")
_UNSET = ("", "none", "notmentioned")


def nested_turns(record: Record, request: Request) -> Iterator[Record] | None:
    """Return the rows of a record that holds a whole dialogue, in the plain layout or that of WOZ 2.0 or SGD."""
    turns = record.fields.get("turns", record.fields.get("dialogue"))
    if not (isinstance(turns, list) and turns and all(isinstance(turn, dict) for turn in turns)):
        return None
    about_dialogues = {name for ranks in COLUMNS.values() for name in chain(*ranks)} - {"text"}
    if any(request.is_name(name) and folded(name) not in about_dialogues for name in record.fields):
        return None  # it has a text or a label of its own, so it is one example
    convert = _woz_turn if "transcript" in turns[0] else _sgd_turn if "frames" in turns[0] else dict
    return (
        Record(f"{record.location}, turn {number}", convert(turn) | {"dialogue": record.location})
        for number, turn in enumerate(turns, start=1)
    )


def _woz_turn(turn: dict[str, Any]) -> dict[str, Any]:
    informed = (one["slots"] for one in turn.get("belief_state", ()) if one["act"] == "inform")
    offer = dict(act for act in turn.get("system_acts", ()) if isinstance(act, list))
    state = {"state": {slot: value for slots in informed for slot, value in slots}} if "belief_state" in turn else {}
    return {"text": turn["transcript"], "system": turn["system_transcript"], "offer": offer, **state}


def _sgd_turn(turn: dict[str, Any]) -> dict[str, Any]:
    row = {"speaker": turn["speaker"], "text": turn["utterance"], "state": {}, "offer": {}}
    for frame in turn["frames"]:
        if state := frame.get("state"):
            row["state"] |= {INTENT_SLOT: state["active_intent"], **state["slot_values"]}
        offers = (
            act for act in frame["actions"] if act["act"] in ("OFFER", "CONFIRM", "OFFER_INTENT") and act["values"]
        )
        row["offer"] |= {act["slot"]: act["values"][0] for act in offers}
    return row


def has_states(rows: list[Record]) -> bool:
    """Beside a label, a column `state` is only a fact about the row."""
    cells = [(folded(name), cell) for row in rows[:3] for name, cell in row.fields.items()]
    has_state = any(isinstance(cell, dict) and name in COLUMNS["label"][0] for name, cell in cells)
    return has_state and not any(is_label_name(name) for name, _ in cells)


def as_turns(raw: "RawTable") -> "RawTable":
    """Dialogues may be interleaved. The system's words are in a column, or in rows of their own with a speaker."""
    column = {role: usual_column(raw.name, raw.rows, raw.settings, role, names) for role, names in COLUMNS.items()}
    for role, name in (("dialogue", "dialogue"), ("text", "text"), *[("label", "state")] * raw.labelled):
        if not column[role]:
            raise UserError(f"{raw.name} has no column `{name}`, which each turn needs. See docs/help-desk.md.")
    dialogues: dict[str, _Dialogue] = {}
    rows = []
    for row in raw.rows:
        cells = {role: None if name is None else row.fields.get(name) for role, name in column.items()}
        try:
            if is_empty(cells["dialogue"]) or is_placeholder(cells["dialogue"]):
                raise ValueError(f"it has no {column['dialogue']}")
            name = as_label(cells["dialogue"])
            if turn := dialogues.setdefault(name, _Dialogue(name, raw.labelled)).add(cells):
                rows.append(row._replace(fields=row.fields | turn))
        except ValueError as error:
            raise UserError(f"{raw.name}, {row.location}: {error}. Fix it.") from error
    if folded(str(column["dialogue"])) == "id" and 1 < len(rows) == len(dialogues):
        raise UserError(f"In {raw.name}, each row has its own id. Add a column `dialogue`, which its turns share.")
    lacking = "" if any(row.fields["system"] for row in rows) else ", and no words of the system (a column `system`)"
    warn(f"{raw.name}: {counted(len(dialogues), 'dialogue')}{lacking}.")
    names = {"text": "text", "pair": "system", "label": "state" if raw.labelled else None}
    return raw._replace(rows=rows, settings=raw.settings.model_copy(update=names))


class _Dialogue:
    def __init__(self, name: str, labelled: bool) -> None:
        self._name, self._labelled, self._number = name, labelled, -1.0
        self._state: State = {}
        self._system: list[str] = []
        self._offer: State = {}

    def add(self, cells: dict[str, Any]) -> dict[str, Any] | None:
        """Return the fields of a user's turn, or keep the system's words for the next one."""
        if (number := as_number(cells["number"])) is not None:
            if number < self._number:
                raise ValueError("the turns of its dialogue are out of order")
            self._number = number
        speaker, text = folded(as_text(cells["speaker"])) or "user", as_text(cells["text"])
        if speaker not in (*_USERS, *_SYSTEMS):
            raise ValueError(f"its speaker, {speaker[:40]}, is neither user nor system")
        self._offer = {**self._offer, **_state_in(cells["offer"], "offer", text, {})}
        self._system.append(text if speaker in _SYSTEMS else as_text(cells["pair"]))
        if speaker in _SYSTEMS:
            return None
        if self._labelled and is_empty(cells["label"]):
            raise ValueError("it has no state (write {} if nothing is known yet)")
        after = _state_in(cells["label"], "state", text, self._state) if self._labelled else None
        turn, system = Turn(self._state, self._offer, after, self._name), " ".join(filter(None, self._system))
        self._state, self._system, self._offer = after or {}, [], {}
        return {"text": text, "system": system, "state": after, TURN: turn}


def _state_in(cell: Any, what: str, text: str, before: State) -> dict[str, str]:
    if is_empty(cell) or is_placeholder(cell):
        return {}
    if not isinstance(state := parse_list(cell) if isinstance(cell, str) else cell, dict):
        raise ValueError(f'its {what} is not an object such as {{"food": "thai"}}')
    values = {as_label(slot): _one_wording(given, text, before.get(slot)) for slot, given in state.items()}
    return {slot: as_value(value) for slot, value in values.items() if value.lower().replace(" ", "") not in _UNSET}


def _one_wording(given: Any, text: str, before: str | None) -> str:
    """SGD lists every wording of a value."""
    if isinstance(given, dict) and "text" not in given:
        raise ValueError('its state is nested, and must name each slot in full, as in {"hotel-area": "north"}')
    wordings = [text_of(one).strip() for one in (given if isinstance(given, list) else [given]) if one is not None]
    return max(
        wordings, key=lambda one: (one == before, bool(wordings[1:] and whole_words(one).search(text))), default=""
    )


def as_value(text: str) -> str:
    return DONT_CARE if folded(text) in (DONT_CARE, "donotcare") else text
