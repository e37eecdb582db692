"""The options of the `http` source."""

import ipaddress
import re
from datetime import timedelta

from pydantic import Field, SecretStr

from tailrace.connectors import Duration, OptionError, Size
from tailrace.connectors.formats.message_options import MessageSourceOptions


class HttpOptions(MessageSourceOptions):
    """The options of an `http` table."""

    port: int = Field(ge=1, le=65_535, description="The port to listen on.")
    token: SecretStr | None = Field(
        None, description="The token that requests must send as 'Authorization: Bearer TOKEN'."
    )
    host: str = Field(
        "127.0.0.1",
        description="The IP address to listen on. Any but loopback needs a token, and either "
        "tls.cert_file or insecure.",
    )
    cert_file: str | None = Field(
        None, alias="tls.cert_file", description="Serve HTTPS with this PEM certificate chain."
    )
    key_file: str | None = Field(
        None, alias="tls.key_file", description="The private key, if not in tls.cert_file."
    )
    insecure: bool = Field(
        False, description="'true' allows plain HTTP beyond loopback, as behind a TLS proxy."
    )
    max_body_size: Size = Field(
        16 << 20, gt=0, le=1 << 29, description="The largest body, also once decompressed."
    )
    max_backlog: Size = Field(
        64 << 20, gt=0, description="The most unread data, beyond which requests get 429."
    )
    request_timeout: Duration = Field(
        timedelta(seconds=30),
        gt=timedelta(),
        description="How long a client may take over a request's headers, and again over its body.",
    )
    skip_trimmed: bool = Field(
        False, description="'true': after a rewind, skip events that the log has deleted."
    )

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def check(self) -> None:
        if self.token is not None and not re.fullmatch("[!-~]+", self.token.get_secret_value()):
            raise OptionError("token", "A token is one or more ASCII characters, with no spaces.")
        if self.key_file and not self.cert_file:
            raise OptionError("tls.key_file", "tls.key_file needs tls.cert_file.")
        if self._is_loopback():
            return
        if self.token is None:
            raise OptionError("host", "Listening beyond loopback needs the option 'token'.")
        if not (self.cert_file or self.insecure):
            raise OptionError(
                "host",
                "Beyond loopback, the token and the events would travel in the clear. Set "
                "tls.cert_file and tls.key_file, or insecure = 'true'.",
            )

    def _is_loopback(self) -> bool:
        try:
            return self.host == "localhost" or ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            raise OptionError("host", "Write an IP address, such as '0.0.0.0'.") from None
