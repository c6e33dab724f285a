"""HTTP, websockets and raw TCP to a port in a sandbox."""
