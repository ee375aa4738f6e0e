"""A Prefect server on a socket that its parent bound. It ends when its standard input closes, as it does on kill -9."""

import os
import socket
import sys
import threading
import time

SECONDS_TO_SHUT_DOWN = 5


def main(descriptor: int) -> None:
    servers: list = []

    def end_with_parent() -> None:
        os.read(0, 1)
        for server in servers:
            server.should_exit = True
            time.sleep(SECONDS_TO_SHUT_DOWN)
        os._exit(0)

    threading.Thread(target=end_with_parent, daemon=True).start()

    import uvicorn
    from prefect.server.api.server import create_app

    servers.append(uvicorn.Server(uvicorn.Config(create_app(), log_level="warning")))
    servers[0].run([socket.socket(fileno=descriptor)])


if __name__ == "__main__":
    main(int(sys.argv[1]))
