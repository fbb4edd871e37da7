"""Ranked search of transcripts: the index, the ranking, optional embeddings, and how hits are shown."""
