"""Web page fetching and web search. This package is imported only when a web tool runs."""
