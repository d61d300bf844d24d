"""The GPU worker: a child process that runs whole plans, and the server's handle on it."""
