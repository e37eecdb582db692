"""What the source knows of each file: its position, checksums, rotation and columns."""
