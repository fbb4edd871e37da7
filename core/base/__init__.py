"""Small modules that every layer uses: errors, text, files, retries and HTTP."""
