"""Where calls come from: SDK hooks, the proxy and recorded runs. They do I/O only."""
