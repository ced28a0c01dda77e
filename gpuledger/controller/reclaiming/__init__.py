"""Taking idle cards back, where a namespace has asked for that."""
