"""The kanban board: cards, the rules for changing them, and the dispatcher that starts their workers."""
