"""The characters that quote, escape and comment in CSV, and the patterns that they make."""

from dataclasses import dataclass

from tailrace.connectors.formats.options import FieldOptions

_NOTHING = r"[^\s\S]"


@dataclass(frozen=True)
class Quoting:
    """How one table's CSV sets text apart. An empty character is not in use."""

    quote: str = '"'
    escape: str = ""
    """Takes the meaning from a quote, a delimiter or itself. Before anything else it is text."""
    comment: str = ""
    """Starts a line that is no record."""

    @classmethod
    def of(cls, options: FieldOptions) -> "Quoting":
        quote = '"' if options.csv_quote is None else options.csv_quote
        quote = "" if options.csv_disable_quote else quote
        escape = "" if options.csv_escape == quote else options.csv_escape
        return cls(quote, escape, options.csv_comment or "#" * options.csv_allow_comments)


def pattern_of(character: str) -> str:
    """A regular expression for this character, which matches nothing if there is none."""
    return members_of(character) or _NOTHING


def members_of(characters: str) -> str:
    """These characters, to go between the brackets of a regular expression's class."""
    return "".join(rf"\x{ord(character):02x}" for character in characters)
