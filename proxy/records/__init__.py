"""One record for each request, for the metrics, the log and the ledger. It holds no content."""
