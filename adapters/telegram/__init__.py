"""The Telegram adapter, built on aiogram."""
