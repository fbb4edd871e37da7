"""`kanban …`, in the terminal and in every chat."""
