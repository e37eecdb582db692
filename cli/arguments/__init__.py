"""What commands are given: shared flags, the script, and the server or state folder to ask."""
