"""The meter and circuit breaker for LLM agent loops."""
