"""One module for each kind of agent program."""
