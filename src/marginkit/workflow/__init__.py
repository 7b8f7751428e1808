"""The logic of the commands, as a library."""
