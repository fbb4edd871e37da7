"""Sessions, their transcripts, the inbox rows that feed them, and who is authorized to start one."""
