-- The chats that asked for a restart, and have yet to hear that it is over.
CREATE TABLE restarts (address TEXT NOT NULL);
