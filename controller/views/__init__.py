"""The models of what users are shown, by the REST API and from a state folder."""
