"""What a user invokes. Each command is a function that returns a typed result."""
