"""What writes a turn: the protocol, the local engine and other programs' endpoints."""
