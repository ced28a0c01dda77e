"""A job's hours and idle time, from one round to the next and across restarts. Pure."""
