"""The options of `postgres_cdc`."""

from pydantic import AliasChoices, Field, SecretStr

from tailrace.connectors import OptionError, Options

TABLE_NAMES = ("table", "table-name")
SLOT_NAMES = ("slot", "slot.name")


class PostgresCdcOptions(Options):
    """The WITH options of a `postgres_cdc` table."""

    url: str = Field(
        description="`postgresql://user:password@host:port/database`, with any of libpq's "
        "parameters after a `?`. A driver, as in `postgresql+psycopg://`, is ignored"
    )
    table: str = Field(
        min_length=1,
        validation_alias=AliasChoices(*TABLE_NAMES),
        description="The table, as `name` or `schema.name`",
    )
    slot: str | None = Field(
        None,
        pattern=r"^[a-z0-9_]{1,63}$",
        validation_alias=AliasChoices(*SLOT_NAMES),
        description="A replication slot for this table alone. It is created if missing or "
        "invalidated, and otherwise never dropped. By default the pipeline manages its own",
    )
    publication: str | None = Field(
        None,
        min_length=1,
        validation_alias=AliasChoices("publication", "publication.name"),
        description="A publication that includes the table. It is created if missing, and never "
        "dropped. By default the pipeline manages its own",
    )
    username: str | None = Field(None, description="Replaces the URL's user")
    password: SecretStr | None = Field(None, description="Replaces the URL's password")


def parameters_of(options: PostgresCdcOptions) -> dict[str, str]:
    """libpq's parameters. No error repeats the URL, which may hold a password."""
    from sqlalchemy import exc, make_url

    bad_url = OptionError(
        "url",
        "Bad value for 'url': write postgresql://user:password@host:port/database, with any @ in "
        "the password as %40.",
    )
    try:
        parts = make_url(options.url.removeprefix("jdbc:"))
    except (exc.ArgumentError, ValueError):
        raise bad_url from None
    if parts.get_backend_name() not in ("postgres", "postgresql"):
        raise bad_url
    if "@" in f"{parts.host}{parts.database}":
        raise bad_url
    password = options.password.get_secret_value() if options.password else None
    parts = parts.set(username=options.username, password=password)
    named = parts.translate_connect_args(username="user", database="dbname")
    queried = {name: ",".join(values) for name, values in parts.normalized_query.items()}
    return {name: str(value) for name, value in named.items()} | queried
