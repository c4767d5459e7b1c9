"""Where results go. Each sink takes frames, results and events, and knows nothing of how they were scored."""
