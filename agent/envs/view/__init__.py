"""The agent's view of a screen: in colour, and centred on the player where one was found."""
