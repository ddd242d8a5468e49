"""Saved memories of earlier versions, in today's form."""

from agent.core.state import State


def state(stored: State, manifest: State) -> State:
    if manifest["format_version"] == 1:
        stored["ring"] |= {"packed": 0, "final_slots": []}
        stored["horizon"] = manifest["settings"]["n_step"]
    return stored
