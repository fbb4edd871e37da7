"""Webhooks and watched rooms: events from other systems that become posts, runs and cards."""
