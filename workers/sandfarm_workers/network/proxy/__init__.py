"""The egress proxy: one unprivileged process for each host. All that it reads from a guest is hostile."""
