"""The HTTP API. `inference` is the request flow, and `service` starts and stops it all."""
