"""Late, bad and refused rows: where they came from, and what becomes of them."""
