"""The libraries that carry data between ranks."""
