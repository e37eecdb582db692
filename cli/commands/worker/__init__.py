"""`tailrace worker`: a long-lived worker for the fleet scheduler."""
