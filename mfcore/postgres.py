"""A connection to PostgreSQL whose errors quote no password and no cell."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psycopg

# Transient failures are told by their SQLSTATE, and by their words where connecting gives no code.
_TRANSIENT_STATES = ("08", "40", "53300", "55P03", "57P")
_TRANSIENT_WORDS = (
    *("Connection refused", "timeout expired", "the database system is", "too many", "connection slots"),
    *("server closed the connection", "terminating connection", "Connection reset", "Temporary failure"),
)


@contextmanager
def connected(address: str, failure: Callable[[str, bool], Exception], bad_cell: str) -> Iterator["psycopg.Connection"]:
    """Connect to PostgreSQL, and turn its errors into ours.

    `failure` makes the error from its cause and from whether it is transient. `bad_cell` is given as the cause when a
    cell is at fault.
    """
    import psycopg

    try:
        with psycopg.connect(address, connect_timeout=15, client_encoding="utf8") as connection:
            yield connection
    except psycopg.Error as error:
        state, cause = error.sqlstate or "", str(error).splitlines()[0]
        # The driver quotes pieces of an address that it cannot parse, and the password may be one of them.
        is_garbled = address.count("@") > 1 or "/" in address.partition("://")[2].rpartition("@")[0]
        is_transient = (
            state.startswith(_TRANSIENT_STATES) if state else any(words in cause for words in _TRANSIENT_WORDS)
        )
        if not state and (is_garbled or not isinstance(error, psycopg.OperationalError)):
            cause = "the address is not valid. Percent-encode the password, or give it in PGPASSWORD."
        elif "no password supplied" in cause:
            cause = "it needs a password, and mfrec stores none. Put it in the settings file, or in PGPASSWORD."
        raise failure(bad_cell if state.startswith("22") else cause, is_transient) from None


def limit_lock_waits(connection: "psycopg.Connection", seconds: float) -> None:
    """Limit how long a statement waits for a lock, unless the user has set a limit."""
    connection.execute(
        "SELECT set_config('lock_timeout', %s, false) WHERE current_setting('lock_timeout') = '0'", [f"{seconds}s"]
    )
