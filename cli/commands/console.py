"""`tailrace console`: opens the web console in a browser, signed in."""

import contextlib

from tailrace.cli.arguments.options import UrlOption


def console(url: UrlOption = None) -> None:
    """Print a link that signs one browser in to the web console, within 10 minutes."""
    from tailrace.client.connection import Connection

    with contextlib.closing(Connection(url, None, None)) as connection:
        code = connection.call("POST", "/console/codes")["code"]
        print(sign_in_link(str(connection.url), code))


def sign_in_link(server_url: str, code: str) -> str:
    """Return a link with the code in its fragment, which a browser sends to no server or proxy."""
    return f"{server_url.rstrip('/')}/#code={code}"
