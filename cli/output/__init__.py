"""What commands print: results on standard output, and progress on standard error."""
