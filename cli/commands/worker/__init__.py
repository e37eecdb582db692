"""`tailrace worker`: a standing worker for the fleet scheduler."""
