"""Several controllers on one database: their leases, and relaying requests between them."""
