"""What a user holds and calls: streams, events, pools, graphs, traces and waits."""
