"""Cards and the rules for changing them. Every function runs inside one board transaction."""
