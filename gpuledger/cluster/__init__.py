"""Adapters for the API server and YuniKorn. They speak raw JSON, since typed models drop unknown fields."""
