"""The agent loop, and what goes into its prompts: persona, project files, memory, skills and summaries."""
