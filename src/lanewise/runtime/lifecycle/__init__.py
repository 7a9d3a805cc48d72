"""What happens at a fork and at exit."""
