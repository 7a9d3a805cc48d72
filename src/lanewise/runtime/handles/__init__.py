"""What a user holds: streams, pools and graphs."""
