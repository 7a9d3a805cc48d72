"""The preemptive scheduler."""
