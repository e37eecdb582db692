"""The classes that connectors implement, and how the engine finds and builds connectors."""
