"""Runs, the agent's units of work: their queue, their execution, and the questions that they wait on."""
