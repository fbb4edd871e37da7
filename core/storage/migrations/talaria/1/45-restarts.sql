-- The chats that asked for a restart, and have not yet been told that it is done.
CREATE TABLE restarts (address TEXT NOT NULL);
