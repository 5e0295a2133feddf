"""Logs larger than memory: dealt into random parts, which are judged one by one and added up."""
