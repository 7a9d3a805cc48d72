"""Streams: numbered commands, sync points, failure reports and host callbacks."""
