"""The vendors' calls and nothing more. The runtime validates, orders, pools and owns."""
