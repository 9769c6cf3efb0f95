"""One record for each request, given to the metrics, the log and the ledger. It holds no content."""
