"""The TLS options of a connector that calls a server."""

import ssl
from typing import NamedTuple

from pydantic import AliasChoices, Field

from tailrace.connectors.api.table import Options, Table
from tailrace.dataflow.errors import OptionError, TailraceError


class TlsFiles(NamedTuple):
    """The absolute paths of a client's PEM files."""

    ca: str | None
    cert: str | None
    key: str | None

    def load(
        self, table: Table, prefix: str, default: ssl.SSLContext | None = None
    ) -> ssl.SSLContext:
        """Make a context of the files. Errors name the options, which start with `prefix`."""
        ca, cert, key = self
        if key and not cert:
            problem = f"Table {table.name} has a {prefix}.key_file, but no {prefix}.cert_file."
            raise OptionError(f"{prefix}.key_file", problem)
        loading = f"{prefix}.ca_file {ca}"
        try:
            context = default if default and not ca else ssl.create_default_context(cafile=ca)
            if cert:
                loading = f"{prefix}.cert_file {cert}"
                loading += f" with {prefix}.key_file {key}" * bool(key)
                # With no password at all, OpenSSL would ask the terminal for one.
                context.load_cert_chain(cert, key, password="")
        except OSError as error:
            problem = f"Table {table.name} cannot load {loading}: {error.strerror}."
            raise TailraceError(problem) from None
        return context


class TlsOptions(Options):
    """A base for options: `tls.ca_file`, `tls.cert_file` and `tls.key_file`."""

    tls_ca_file: str | None = Field(
        None,
        validation_alias=AliasChoices("tls.ca_file", "tls.ca"),
        description="A PEM file of the authorities to trust, in place of the default ones.",
    )
    tls_cert_file: str | None = Field(
        None,
        validation_alias=AliasChoices("tls.cert_file", "tls.cert"),
        description="A PEM file with the client's certificate.",
    )
    tls_key_file: str | None = Field(
        None,
        validation_alias=AliasChoices("tls.key_file", "tls.key"),
        description="A PEM file with the certificate's key, if that is not in tls.cert_file.",
    )

    @property
    def asks_for_tls(self) -> bool:
        return bool(self.tls_ca_file or self.tls_cert_file or self.tls_key_file)

    def tls_files(self, table: Table) -> TlsFiles:
        """The files' absolute paths, for a client library that loads them itself."""
        paths = (self.tls_ca_file, self.tls_cert_file, self.tls_key_file)
        return TlsFiles(*(table.resolve(path) if path else None for path in paths))

    def tls_context(self, table: Table, default: ssl.SSLContext | None = None) -> ssl.SSLContext:
        """Load the files. Without `tls.ca_file`, trust `default`, or the system's authorities."""
        return self.tls_files(table).load(table, "tls", default)
