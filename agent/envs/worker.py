"""A worker process: serves a group of emulators over its standard input and output."""

import os
import signal
import sys
from contextlib import closing, suppress


def main() -> None:
    # The trainer decides when to stop, and needs its emulators in order to save them.
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGBREAK"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever an environment prints must stay out of the replies

    import cv2

    from agent.core import machine
    from agent.core.errors import RunError, UserError
    from agent.core.state import State, read_state, write_state
    from agent.envs import catalog, cluster
    from agent.envs.emulator import Group
    from agent.envs.layout import Layout
    from agent.envs.spec import EnvSpec
    from agent.envs.worker_process import NodeLostError

    def make_group(setup: State) -> Group | cluster.RemoteGroup:
        if setup["on_cluster"]:
            return cluster.RemoteGroup(setup)
        spec = EnvSpec(**setup["spec"] | {"layout": Layout.from_state(setup["spec"]["layout"])})
        catalog.unpack_code(setup["code"])
        return Group(spec, setup["seeds"], setup["render"])

    cv2.setNumThreads(0)  # frames are too small to gain, and a run must keep to its cores
    machine.when_orphaned(lambda: os._exit(1))
    with suppress(EOFError, BrokenPipeError), replies:
        try:
            setup = read_state(sys.stdin.buffer)
            with closing(make_group(setup)) as group:
                while True:
                    write_state(replies, group.serve(read_state(sys.stdin.buffer)))
                    replies.flush()
        except (RunError, UserError) as error:
            write_state(replies, {"error": str(error), "lost": isinstance(error, NodeLostError)})


if __name__ == "__main__":
    main()
