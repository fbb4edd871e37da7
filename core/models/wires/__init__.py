"""One module for each wire format, named as `api_mode` names it."""
