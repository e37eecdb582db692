"""A worker's life: its sessions with controllers, its slots, and the attempts that it runs."""
