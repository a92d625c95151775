"""What every model shares: messages, intervals, jobs, numerics and sampling."""
