"""The ways in. Each translates its protocol to and from the runtime's calls, and no more."""
