"""The HTTP API. It is stateless: any replica serves any request."""
